"""One app's figures at one moment. The rows are the C core's own, and `_native.pyi` describes them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from forkmeter import _native
from forkmeter._native import OVERFLOW, PAST_SECONDS, TICK_NS, Lane, Node, Series, Window
from forkmeter._native import Seconds as Ring
from forkmeter._prometheus import folding
from forkmeter._rules import store
from forkmeter._segment.settings import Shape
from forkmeter._serving.histograms import BOUNDS as WAIT_BOUNDS
from forkmeter._serving.listeners import Listening
from forkmeter_collector._refusals import Refusals
from forkmeter_collector._tally import Tally

__all__ = [
    "OVERFLOW",
    "PAST_SECONDS",
    "TICK_NS",
    "WAIT_BOUNDS",
    "Lane",
    "Ring",
    "Series",
    "Snapshot",
    "Window",
]

# For a table's methods of writing, which number them as Prometheus does.
KINDS: Mapping[str, int] = {
    kind: getattr(_native, f"KIND_{kind.upper()}")
    for kind in ("counter", "gauge", "summary", "unknown", "histogram")
}


def add_windows(windows: Iterable[Window]) -> Window:
    sums = tuple(map(sum, zip(*windows, strict=True)))
    return Window(sums)  # type: ignore[arg-type, call-arg]  # the C type takes one sequence


@dataclass(frozen=True)
class Snapshot:
    app: str
    identity: int  # differs between a segment and its replacement
    now_ms: int
    shape: Shape
    segment_bytes: int
    segment_limit_bytes: int
    contexts: Sequence[str]
    nodes: Sequence[Node]
    series: Sequence[Series]
    lanes: Sequence[Lane]
    retired: Sequence[Series]  # only for their durations, which stay in the histograms of those above
    custom: Sequence[folding.Family]  # the app's own metrics; empty when windows were asked for
    tally: Tally | None  # with one, `series` may have only those in flight
    busy_seconds: float | None  # None for a segment of the first release
    switched_on: bool
    integrations: Mapping[tuple[str, str], int]  # live processes, by name and state; empty with windows
    versions: Mapping[int, str]  # by lane; likewise
    retire_after: int | None  # None for a segment of the first release
    # As `Segment.troubles` gives them. Of a first release's segment, only the overflow of series is known.
    troubles: Sequence[tuple[int, int]]
    layouts: Sequence[int]  # of the app's segments
    ordinal_bases: Mapping[int, int]  # what was added to each segment's ordinals, by its identity
    old_workers: int  # how many of `lanes` are the first release's
    has_laneless_workers: bool  # the first release's, beyond its max_workers
    has_private_workers: bool
    listening: Listening
    rules: Mapping[str, store.Content]  # those in force, by kind
    refusals: Refusals  # all 0 when windows were asked for
    quota_keys: tuple[int, int]  # how many budgets there are, and can be
    rule_states: Sequence[tuple[int, int, str, int]]
