"""What happened between two readings of an app, and sums of that."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from forkmeter_collector import _durations
from forkmeter_collector._breakdown import Key, Rows, Totals
from forkmeter_collector._durations import Durations
from forkmeter_collector._recent.figures import Caller, Figures, Place, added
from forkmeter_collector._refusals import Refuser

_K = TypeVar("_K")
_V = TypeVar("_V")


class Load(NamedTuple):
    """Of the whole app."""

    requests: Figures = Figures()
    busy_seconds: float = 0
    worker_seconds: float = 0  # for which the busy time is known
    queue_times: Durations = b""

    @property
    def utilisation(self) -> float | None:
        return min(self.busy_seconds / self.worker_seconds, 1) if self.worker_seconds else None


class Step(NamedTuple):
    start_ms: int
    end_ms: int
    load: Load
    series: Mapping[Caller, Figures]
    rows: Rows
    refusals: Mapping[Refuser, int]
    is_blind: bool = False  # nobody read for so long that its calls cannot be placed in time

    @property
    def size(self) -> int:
        return len(self.series) + len(self.rows)


def _gathered(mappings: Iterable[Mapping[_K, _V]]) -> dict[_K, list[_V]]:
    gathered = defaultdict[_K, list[_V]](list)
    for mapping in mappings:
        for key, value in mapping.items():
            gathered[key].append(value)
    return gathered


def seconds_in(steps: Iterable[Step]) -> float:
    return sum(step.end_ms - step.start_ms for step in steps) / 1000


def load_in(steps: Sequence[Step]) -> Load:
    loads = [step.load for step in steps]
    return Load(
        added([each.requests for each in loads]),
        sum(each.busy_seconds for each in loads),
        sum(each.worker_seconds for each in loads),
        _durations.add(each.queue_times for each in loads),
    )


def by_place(steps: Iterable[Step]) -> dict[Place, Figures]:
    parts = defaultdict[Place, list[Figures]](list)
    for step in steps:
        for caller, figures in step.series.items():
            parts[caller[0]].append(figures)
    return {place: added(each) for place, each in parts.items()}


def of_place(steps: Iterable[Step], place: Place, label: Callable[[Caller], _K]) -> dict[_K, Figures]:
    parts = defaultdict[_K, list[Figures]](list)
    for step in steps:
        for caller, figures in step.series.items():
            if caller[0] == place:
                parts[label(caller)].append(figures)
    return {key: added(each, with_codes=True) for key, each in parts.items()}


def rows_in(steps: Iterable[Step], wanted: Callable[[Key], bool] | None = None) -> dict[Key, Totals]:
    return {
        key: parts[0] if len(parts) == 1 else Totals._make(map(sum, zip(*parts, strict=True)))
        for key, parts in _gathered(step.rows for step in steps).items()
        if wanted is None or wanted(key)
    }


def refusals_in(steps: Iterable[Step]) -> Counter[Refuser]:
    return Counter({key: sum(parts) for key, parts in _gathered(step.refusals for step in steps).items()})


def merged(steps: Sequence[Step]) -> Step:
    """Of steps that follow one another."""
    series = {
        key: added(parts, with_codes=True) for key, parts in _gathered(step.series for step in steps).items()
    }
    return Step(
        steps[0].start_ms,
        steps[-1].end_ms,
        load_in(steps),
        series,
        rows_in(steps),
        refusals_in(steps),
        any(step.is_blind for step in steps),
    )


def since(steps: Sequence[Step], start_ms: float) -> Sequence[Step]:
    """Those that reach past that time, but for a blind one that began long before."""
    return [
        step for step in steps if step.start_ms >= start_ms or (step.end_ms > start_ms and not step.is_blind)
    ]


def runs(steps: Iterable[Step], length_ms: float) -> list[list[Step]]:
    """Those that end within the same stretch of that length go together, unless something is missing between them."""
    found: list[list[Step]] = []
    for step in steps:
        last = found[-1][-1] if found else None
        follows = last and last.end_ms == step.start_ms and not (last.is_blind or step.is_blind)
        if (
            last
            and follows
            and (step.end_ms // length_ms == last.end_ms // length_ms or not seconds_in(found[-1]))
        ):
            found[-1].append(step)
        else:
            found.append([step])
    return found
