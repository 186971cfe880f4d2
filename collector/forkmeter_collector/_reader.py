"""Every read of a segment."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple, TypeVar, cast

from forkmeter import _native
from forkmeter._errors import SegmentError
from forkmeter._prometheus import families
from forkmeter._rules import refusals, store
from forkmeter._segment import announcing, builtin, carrying, integrations, private, upgrade
from forkmeter._segment.interface import Readable, StoredFamily
from forkmeter._segment.settings import Shape
from forkmeter._serving import histograms, listeners
from forkmeter_collector import _refusals
from forkmeter_collector._breakdown import Rows, Totals, read_rows
from forkmeter_collector._busy import busy_seconds
from forkmeter_collector._running import running_calls
from forkmeter_collector._tally import BuiltInTables, CallTables, Tally
from forkmeter_collector._values import OVERFLOW, Ring, Series, Snapshot, Window, add_windows

if TYPE_CHECKING:
    from forkmeter._segment import layout1

_Taker = TypeVar("_Taker", bound=Callable[[Series], object])

_LONGEST_WAIT_SECONDS = 3
_TROUBLES = sum(name.startswith("TROUBLE_") for name in vars(_native))


def _overflow_in(rows: Iterable[Series]) -> tuple[int, int]:
    """The overflowed calls and the time of the last, for the first release, which keeps no such count."""
    calls = last_second = 0
    for row in rows:
        calls += sum([count for code, count in row.calls if OVERFLOW in (row.origin, code)])
        if row.origin == OVERFLOW:
            last_second = max(last_second, row.last_second)
    return calls, last_second * 10**9


# A row of the breakdown as it is stored: what tells it from all others, its labels, its cells, and when it began.
StoredRow = tuple[int, bytes, tuple[float, ...], int]


class Glance(NamedTuple):
    """A reading whose cost follows what was used lately, and not all that there is."""

    snapshot: Snapshot  # without the app's own metrics
    rows: Sequence[StoredRow]
    queue_times: bytes  # as in `_durations`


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

    @property
    def retire_after(self) -> int | None:
        """`None` for a segment of the first release, which retires nothing."""
        return self._segment.retire_after if isinstance(self._segment, _native.Segment) else None

    @property
    def _old(self) -> "layout1.Segment | None":
        first = self._segments[0]
        return None if isinstance(first, _native.Segment) else cast("layout1.Segment", first)

    def is_current(self) -> bool:
        """Whether this is still the app's segment."""
        return all(segment.is_current() for segment in self._segments)

    def check(self) -> None:
        """Raise if a snapshot would, without copying any figures."""
        for segment in self._segments:
            segment.check()

    def rules(self) -> Mapping[str, store.Content]:
        """Those in force, by kind."""
        return MappingProxyType(store.in_force(self._segment))

    def refusals(self) -> _refusals.Refusals:
        return _refusals.among(self._segment.read_samples(refusals.DESCRIPTOR), self.rules())

    def refused_keys(self) -> list[_refusals.RefusedKey]:
        quotas = self.rules().get("quota")
        names = [*self.refusals().of_views, *(rule["name"] for rule in (quotas and quotas.rules) or ())]
        rows = self._segment.read_refused() if isinstance(self._segment, _native.Segment) else []
        return _refusals.refused_keys(rows, names)

    @property
    def quota_keys(self) -> tuple[int, int]:
        """How many budgets there are, and can be."""
        return self._segment.count_keys() if isinstance(self._segment, _native.Segment) else (0, 0)

    def listening(self) -> listeners.Listening:
        return listeners.read(self._segment.read_samples(listeners.DESCRIPTOR))

    def breakdown(self) -> Rows:
        """Workers of the first release add nothing to it."""
        return MappingProxyType(
            read_rows(self._segment) if isinstance(self._segment, _native.Segment) else {}
        )

    def _wait_until_filled(self) -> None:
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        while (
            not self._old
            and isinstance(self._segment, _native.Segment)
            and carrying.is_filling(self._segment)
        ):
            if time.monotonic() > deadline:
                raise SegmentError(f"a worker is carrying totals over into {self._segment.path}")
            time.sleep(0.01)

    def _troubles(self, series: Sequence[Series], old_base: int) -> Sequence[tuple[int, int]]:
        segment = self._segment
        troubles = segment.troubles() if isinstance(segment, _native.Segment) else [(0, 0)] * _TROUBLES
        if self._old:
            old_calls, old_last = _overflow_in(row for row in series if row.ordinal >= old_base)
            calls, last = troubles[_native.TROUBLE_SERIES_OVERFLOW]
            troubles[_native.TROUBLE_SERIES_OVERFLOW] = calls + old_calls, max(last, old_last)
        return tuple(troubles)

    def snapshot(self, *, windows: bool = False) -> Snapshot:
        """With `windows` it has nodes and each series' windows, and without them the app's own metrics."""
        self._wait_until_filled()
        reading = upgrade.read(self._segments, windows)
        stored = families.read_stored(self._segments, listeners.DESCRIPTOR if windows else None)
        return self._snapshot_of(reading, stored)

    def rows_since(self, used_since: int) -> Sequence[StoredRow]:
        """Without those that were carried over."""
        if not isinstance(self._segment, _native.Segment):
            return ()
        descriptor = _native.BREAKDOWN.encode()
        rows = self._segment.read_samples(descriptor, 0, used_since).get(descriptor, ())
        return [
            (rank, labels, cells, born_ms)
            for labels, _, rank, _, cells, _, born_ms, _ in rows
            if rank and builtin.are_totals(cells, len(Totals._fields))
        ]

    def glance(self, used_since: int, *, windows: bool = False) -> Glance:
        self._wait_until_filled()
        if isinstance(self._segment, _native.Segment) and not self._old:
            reading = self._segment.read_since(used_since, windows)
        else:
            reading = upgrade.read(self._segments, windows)
        stored: dict[bytes, StoredFamily] = {}
        for descriptor in listeners.DESCRIPTOR, announcing.VERSION.descriptor, refusals.DESCRIPTOR:
            stored |= families.read_stored(self._segments, descriptor)
        queued = _native.add_durations(
            _native.pack_durations(fine, int(sum(cells[1:])))
            for _, _, rank, _, cells, *_, fine in self._segment.read_samples(histograms.QUEUE).get(
                histograms.QUEUE, ()
            )
            if rank and builtin.are_totals(cells, len(histograms.BOUNDS) + 2) and sum(cells[1:]) < 2**53
        )
        return Glance(self._snapshot_of(reading, stored), self.rows_since(used_since), queued)

    def walk(self, make_taker: Callable[[], _Taker]) -> _Taker:
        """Give each series to a taker, by ordinal, and keep none. A reading that must be repeated gets a new taker."""
        if isinstance(self._segment, _native.Segment) and not self._old:
            self._wait_until_filled()
            return cast(_Taker, self._segment.read(False, 0, make_taker).series)
        taker = make_taker()
        for series in sorted(self.snapshot().series):
            taker(series)
        return taker

    @property
    def ordinal_bases(self) -> Mapping[int, int]:
        """What is added to each segment's ordinals, by its identity."""
        return MappingProxyType({self._segments[0].identity: upgrade.OLD_ORDINALS, self.identity: 0})

    def tallied(self, *, with_fine: bool = False) -> Snapshot:
        """For a scrape: its series are added up in its `tally`."""

        def table_for(descriptor: bytes) -> _native.Table | None:
            table = BuiltInTables.empty_for(descriptor, with_fine)
            return families.usual_table(descriptor, with_fine=with_fine) if table is None else table

        self._wait_until_filled()
        segment, old, bounds = self._segment, self._old, self.shape.buckets
        empty, earlier = partial(CallTables.empty, bounds, with_fine), old.read(False) if old else None
        since = self.now_ns // 10**9 - self.retire_after if self.retire_after else 0
        if isinstance(segment, _native.Segment):
            reading, tables, count, active, inbound = segment.tally(empty, since, old.identity if old else 0)
            if old and earlier:
                reading = upgrade.joined(earlier, reading, old.shape[2], bounds)
        elif earlier:
            reading, tables, count, active, inbound = earlier, empty(), 0, 0, 0
        for series in reading.series[: len(earlier.series)] if earlier else ():
            if series.last_second:
                tables.add(series)
                count, inbound = count + 1, inbound + series.inbound
                active += bool(series.last_second >= since or series.in_flight)
        stored = families.read_stored(self._segments, None, table_for)
        snapshot = self._snapshot_of(reading, stored)
        tables.add_ages(call for _, calls in running_calls(snapshot) for call in calls)
        built_in = BuiltInTables.among({descriptor: table for descriptor, (table, *_) in stored.items()})
        return replace(snapshot, tally=Tally(tables, built_in, count, active, bool(inbound)))

    def _snapshot_of(self, reading: _native.Reading, stored: Mapping[bytes, StoredFamily]) -> Snapshot:
        segments, rules = self._segments, self.rules()
        rows = {descriptor: its_rows for descriptor, (_, its_rows, _) in stored.items()}
        versions = {lane: said.decode(errors="replace") for lane, said in announcing.VERSION.read(rows)}
        breakers = (state for segment in segments for state in segment.read_breakers())
        old = self._old
        old_base, old_lanes = (upgrade.OLD_ORDINALS, upgrade.OLD_LANES) if len(segments) > 1 else (0, 0)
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
            custom=tuple(families.among(stored, self._segment)),
            tally=None,
            busy_seconds=busy_seconds(self._segment) if isinstance(self._segment, _native.Segment) else None,
            switched_on=self.switched_on,
            integrations=MappingProxyType(integrations.read(rows)),
            versions=MappingProxyType(versions),
            retire_after=self.retire_after,
            troubles=self._troubles(reading.series, old_base),
            layouts=tuple(_native.LAYOUT if isinstance(each, _native.Segment) else 1 for each in segments),
            ordinal_bases=self.ordinal_bases,
            old_workers=sum(lane.number >= old_lanes for lane in reading.lanes) if old else 0,
            has_laneless_workers=bool(old and old.has_extra_workers()),
            has_private_workers=private.is_announced(self._app),
            listening=listeners.read(rows),
            rules=rules,
            refusals=_refusals.among(rows, rules),
            quota_keys=self.quota_keys,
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
