"""Make a step from each reading of one segment.

Sums of totals fall when a series retires, and jump when totals are carried over, so each record is compared with
itself. Only those that were used since the last reading are read again.
"""

import marshal
from collections import defaultdict
from dataclasses import replace
from functools import lru_cache
from operator import lt, sub
from typing import Any

from forkmeter_collector import _durations
from forkmeter_collector._breakdown import Key, Totals, key_of, totals_of
from forkmeter_collector._reader import Glance, Reader
from forkmeter_collector._recent.figures import Caller, Figures, Place, added
from forkmeter_collector._recent.steps import Load, Step
from forkmeter_collector._running import running_calls
from forkmeter_collector._staffing import count_workers
from forkmeter_collector._values import TICK_NS, Series

FIRST_STEP_MS = 60_000  # the segment's own windows reach this far back
_MARGIN_SECONDS = 2

# Any number of steps share each.
_place = lru_cache(maxsize=2**15)(Place)
_caller = lru_cache(maxsize=2**15)(Caller)
_key_of = lru_cache(maxsize=2**15)(key_of)


def _totals(series: Series) -> tuple[Any, ...]:
    blocked = sum([count for _, count in series.blocked])
    return series.errors, series.abandoned, blocked, series.ticks, _durations.of_series(series), series.calls


def _change(totals: tuple[Any, ...], before: tuple[Any, ...]) -> Figures:
    errors, abandoned, blocked, ticks = (max(each, 0) for each in map(sub, totals[:4], before[:4]))
    earlier = dict(before[5])
    codes = tuple([(code, new) for code, count in totals[5] if (new := count - earlier.get(code, 0)) > 0])
    calls, durations = sum([count for _, count in codes]), _durations.subtract(totals[4], before[4])
    return Figures(calls, errors, abandoned, blocked, ticks * TICK_NS / 1e9, durations, codes)


_NOTHING = 0, 0, 0, 0, b"", ()


class _Known:
    """Every series' totals when it was last read, packed, since there can be 100,000."""

    def __init__(self) -> None:
        self.totals: dict[int, bytes] = {}
        self.places: set[Place] = set()

    def __call__(self, series: Series) -> None:
        if series.last_second:
            self.places.add(_place(series.resource, series.inbound))
            self.totals[series.ordinal] = marshal.dumps(_totals(series))


class Stepper:
    glance: Glance

    def __init__(self, reader: Reader) -> None:
        self.bases = reader.ordinal_bases
        self._known = reader.walk(_Known)
        self._rows = {rank: marshal.dumps(cells) for rank, _, cells, _ in reader.rows_since(0)}
        self._size_when_whole = self._size

    @property
    def places(self) -> set[Place]:
        return self._known.places

    @property
    def _size(self) -> int:
        return len(self._known.totals) + len(self._rows)

    def first(self, reader: Reader) -> Step:
        """The last minute. Of a series that is older, it has no durations and no codes."""
        start_ms = reader.now_ns // 10**6 - FIRST_STEP_MS
        glance = reader.glance(start_ms // 1000 - _MARGIN_SECONDS, windows=True)
        parts, began_ms = defaultdict[Caller, list[Figures]](list), glance.snapshot.now_ms
        for series in glance.snapshot.series:
            self._known(series)
            if series.is_remainder or not series.minute:
                continue
            _, blocked, calls, errors, microseconds = series.minute
            if series.born_ms >= start_ms:
                figures, began_ms = _change(_totals(series), _NOTHING), min(began_ms, series.born_ms)
            else:
                figures, began_ms = Figures(calls, errors, 0, blocked, microseconds / 1e6), start_ms
            if any(figures):
                parts[_caller_of(series)].append(figures)
        for rank, _, cells, born_ms in glance.rows:
            self._rows[rank] = marshal.dumps(cells)
            if born_ms >= start_ms and began_ms > start_ms:
                del self._rows[rank]
        self.glance = _kept(glance)
        return self._step(began_ms, glance, parts, Load(), {})

    def next(self, reader: Reader) -> Step:
        before = self.glance
        # A call that is abandoned changes its series without using it.
        oldest = max(
            (calls[0].age_seconds for _, calls in running_calls(before.snapshot) if calls), default=0
        )
        glance = reader.glance(int(before.snapshot.now_ms / 1000 - oldest) - _MARGIN_SECONDS)
        parts = defaultdict[Caller, list[Figures]](list)
        for series in glance.snapshot.series:
            totals, packed = _totals(series), self._known.totals.get(series.ordinal)
            if totals != (earlier := marshal.loads(packed) if packed else _NOTHING):
                self._known(series)
                if not series.is_remainder:
                    parts[_caller_of(series)].append(_change(totals, earlier))
        seconds = (glance.snapshot.now_ms - before.snapshot.now_ms) / 1000
        busy, was_busy = glance.snapshot.busy_seconds, before.snapshot.busy_seconds
        load = Load(queue_times=_durations.subtract(glance.queue_times, before.queue_times))
        if busy is not None and was_busy is not None:
            workers = max(count_workers(glance.snapshot), count_workers(before.snapshot))
            load = load._replace(busy_seconds=max(busy - was_busy, 0), worker_seconds=workers * seconds)
        counted = before.snapshot.refusals.counts
        refusals = {
            refuser: count - earlier_count * (count > earlier_count)
            for refuser, count in glance.snapshot.refusals.counts.items()
            if count != (earlier_count := counted.get(refuser, 0))
        }
        self.glance = _kept(glance)
        step = self._step(before.snapshot.now_ms, glance, parts, load, refusals)
        if self._size > 2 * self._size_when_whole + 1000:
            self._forget_the_retired(reader)
        return step

    def _step(
        self, start_ms: int, glance: Glance, parts: dict[Caller, list[Figures]], load: Load, refusals: Any
    ) -> Step:
        series = {caller: added(each, with_codes=True) for caller, each in parts.items()}
        requests = added([figures for caller, figures in series.items() if caller.place.inbound])
        return Step(
            start_ms,
            glance.snapshot.now_ms,
            load._replace(requests=requests),
            series,
            self._new_rows(glance),
            refusals,
        )

    def _new_rows(self, glance: Glance) -> dict[Key, Totals]:
        rows = {}
        for rank, labels, cells, _ in glance.rows:
            packed = self._rows.get(rank)
            if cells != (before := marshal.loads(packed) if packed else (0,) * len(cells)):
                self._rows[rank] = marshal.dumps(cells)
                if (key := _key_of(labels)) and not any(map(lt, cells, before)):
                    rows[key] = totals_of(*map(int, map(sub, cells, before)))
        return rows

    def _forget_the_retired(self, reader: Reader) -> None:
        now, known = reader.walk(_Known), self._known
        known.places = now.places
        known.totals = {ordinal: totals for ordinal, totals in known.totals.items() if ordinal in now.totals}
        self._rows = {rank: self._rows[rank] for rank, *_ in reader.rows_since(0) if rank in self._rows}
        self._size_when_whole = self._size


def _kept(glance: Glance) -> Glance:
    """With only the series that have a call running. The others take a kilobyte each, and are in the step."""
    running = {
        call.series.ordinal: call.series for _, calls in running_calls(glance.snapshot) for call in calls
    }
    return glance._replace(
        snapshot=replace(glance.snapshot, series=tuple(running.values()), nodes=()), rows=()
    )


def _caller_of(series: Series) -> Caller:
    return _caller(_place(series.resource, series.inbound), series.origin, series.request_code)
