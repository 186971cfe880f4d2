"""Every read of a segment."""

import time
from collections.abc import Iterable, Mapping, Sequence
from itertools import starmap
from types import MappingProxyType

from forkmeter import _native
from forkmeter._errors import SegmentError
from forkmeter._prometheus import storage
from forkmeter._rules import store
from forkmeter._segment import carrying, upgrade
from forkmeter._segment.interface import Readable
from forkmeter._segment.settings import Shape
from forkmeter_collector._values import Ring, Series, Snapshot, Window, add_windows

_LONGEST_WAIT_SECONDS = 3


class Reader:
    """The segment that an app has now, kept open so that several reads see the same one.

    During an upgrade from the first release an app has two, which are read as one.
    Opening and reading raise `SegmentError`.
    """

    def __init__(self, app: str, segment: Readable | None = None) -> None:
        self._app, self._segments = app, [segment] if segment else upgrade.open_each(app)
        self._segment = self._segments[-1]

    def parts(self) -> Sequence["Reader"]:
        """One for each segment, for reading its seconds."""
        return [Reader(self._app, segment) for segment in self._segments]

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
        return all(segment.is_current() for segment in self._segments)

    def check(self) -> None:
        """Raise if a snapshot would, without copying any figures."""
        for segment in self._segments:
            segment.check()

    def rules(self) -> Mapping[str, store.Content]:
        """Those in force, by kind."""
        return MappingProxyType(store.in_force(store.read(self._segment)))

    def _wait_until_filled(self) -> None:
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        while isinstance(self._segment, _native.Segment) and carrying.is_filling(self._segment):
            if time.monotonic() > deadline:
                raise SegmentError(f"a worker is carrying totals over into {self._segment.path}")
            time.sleep(0.01)

    def snapshot(self, *, windows: bool = False) -> Snapshot:
        """With `windows` it has nodes and each series' windows, and without them the app's own metrics."""
        segments = self._segments
        if len(segments) == 1:
            self._wait_until_filled()
        reading, rules = upgrade.read(segments, windows), self.rules()
        stored = {} if windows else upgrade.read_samples(segments, None)
        breakers = (state for segment in segments for state in segment.read_breakers())
        return Snapshot(
            app=self._app,
            identity=self.identity,
            now_ms=reading.now_ns // 1_000_000,
            shape=self.shape,
            segment_bytes=sum(segment.used for segment in segments),
            segment_limit_bytes=sum(segment.size for segment in segments),
            contexts=tuple(reading.contexts),
            nodes=tuple(reading.nodes),
            # Every segment starts with overflow series, which are nobody's business until they are used.
            series=tuple([series for series in reading.series if series.last_second]),
            lanes=tuple(reading.lanes),
            retired=tuple(reading.retired),
            custom=tuple(filter(None, starmap(storage.read_family, stored.items()))),
            switched_on=self.switched_on,
            troubles=tuple(self._segment.troubles()) if isinstance(self._segment, _native.Segment) else (),
            layouts=tuple(_native.LAYOUT if isinstance(each, _native.Segment) else 1 for each in segments),
            rules=rules,
            rule_states=tuple(breakers) if "degrade" in rules else (),
        )

    def read_seconds(self, first: int, used_since: int) -> tuple[int, Sequence[Ring]]:
        """The present second, and up to `PAST_SECONDS` before it, from `first` on, of each series used lately."""
        now, rings = self._segment.read_seconds(first, used_since)
        return now, tuple(rings)

    def sum_seconds(self, groups: Iterable[Iterable[Series]]) -> Sequence[Sequence[Window]]:
        """The last 60 finished seconds of each group of series from one of this reader's snapshots."""
        ordinals = [
            upgrade.ordinals_in(self._segments, (series.ordinal for series in each)) for each in groups
        ]
        first, *others = (
            segment.sum_seconds(tuple(each[at] for each in ordinals))
            for at, segment in enumerate(self._segments)
        )
        if not others:
            return tuple(first)
        return tuple(
            tuple(map(add_windows, zip(*both, strict=True))) for both in zip(first, *others, strict=True)
        )


def take_snapshot(app: str, *, windows: bool = False) -> Snapshot:
    return Reader(app).snapshot(windows=windows)
