"""Every read of a segment."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import starmap
from types import MappingProxyType

from forkmeter import _native
from forkmeter._prometheus import storage
from forkmeter._rules import store
from forkmeter._segment import files
from forkmeter._segment.settings import Shape
from forkmeter_collector._values import Ring, Series, Snapshot, Window


class Reader:
    """The segment that an app has now, kept open so that several reads see the same one.

    Opening and reading raise `SegmentError`.
    """

    def __init__(self, app: str, segment: _native.Segment | None = None) -> None:
        self._app, self._segment = app, segment or files.map_for_reading(app)

    @property
    def identity(self) -> int:
        """Differs between a segment and its replacement."""
        return self._segment.identity

    @property
    def now_ns(self) -> int:
        return self._segment.now_ns

    @property
    def shape(self) -> Shape:
        return Shape(*self._segment.shape)

    @property
    def switched_on(self) -> bool:
        return self._segment.switched_on

    @property
    def detailed_traffic_size(self) -> bool | None:
        """The operator's choice, or `None` if it is left to the app."""
        return self._segment.detailed_traffic_size

    def is_current(self) -> bool:
        """Whether this is still the app's segment."""
        return self._segment.is_current()

    def check(self) -> None:
        """Raise if a snapshot would, without copying any figures."""
        self._segment.check()

    def rules(self) -> Mapping[str, store.Content]:
        """Those in force, by kind."""
        return MappingProxyType(store.in_force(store.read(self._segment)))

    def snapshot(self, *, windows: bool = False) -> Snapshot:
        """With `windows` it has nodes and each series' windows, and without them the app's own metrics."""
        segment = self._segment
        reading, rules = segment.read(windows), self.rules()
        stored = {} if windows else segment.read_samples(None)
        return Snapshot(
            app=self._app,
            identity=self.identity,
            now_ms=reading.now_ns // 1_000_000,
            shape=self.shape,
            segment_bytes=segment.used,
            segment_limit_bytes=segment.size,
            contexts=tuple(reading.contexts),
            nodes=tuple(reading.nodes),
            # Every segment starts with overflow series, which are nobody's business until they are used.
            series=tuple([series for series in reading.series if series.last_second]),
            lanes=tuple(reading.lanes),
            custom=tuple(filter(None, starmap(storage.read_family, stored.items()))),
            switched_on=self.switched_on,
            rules=rules,
            rule_states=tuple(segment.read_breakers()) if "degrade" in rules else (),
        )

    def read_seconds(self, first: int, used_since: int) -> tuple[int, Sequence[Ring]]:
        """The present second, and up to `PAST_SECONDS` before it, from `first` on, of each series used lately."""
        now, rings = self._segment.read_seconds(first, used_since)
        return now, tuple(rings)

    def sum_seconds(self, groups: Iterable[Iterable[Series]]) -> Sequence[Sequence[Window]]:
        """The last 60 finished seconds of each group of series from one of this reader's snapshots."""
        ordinals = tuple(tuple(series.ordinal for series in each) for each in groups)
        return tuple(self._segment.sum_seconds(ordinals))


def take_snapshot(app: str, *, windows: bool = False) -> Snapshot:
    return Reader(app).snapshot(windows=windows)
