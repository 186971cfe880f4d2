"""Carry totals into this process's segment from one that it has left: a deleted one, or private memory.

Every worker that had the old segment does this, and the C core sees to it that nothing counts twice. The first
takes everything. The others, and a worker whose calls are still ending there, take only what has been used since.
"""

import _thread
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from operator import sub

from forkmeter import _native
from forkmeter._errors import SegmentError
from forkmeter._prometheus import storage
from forkmeter._rules import store
from forkmeter._segment import builtin, files
from forkmeter._segment.interface import Readable

_SECOND = 10**9
_LONGEST_FILLING = 10 * _SECOND
_LONGEST_PAUSE = 600 * _SECOND
# A series and a remainder but for their buckets, and a share of the room that must be left for new calls.
_ROOM_PER_LABEL_SET = 800

_Labels = tuple[str, bool, str, str]  # resource, inbound, origin, request code
_ByCode = tuple[tuple[str, int], ...]
# What has been carried out of private memory, where it is added and so must not be given again.
_Given = dict[object, list[float]]


def _since_last(given: _Given | None, key: object, totals: Iterable[float]) -> list[float]:
    totals = list(totals)
    if given is None:
        return totals
    before, given[key] = given.get(key), totals
    # A total is less than it was if some of it has been retired.
    return [max(each, 0) for each in map(sub, totals, before)] if before else totals


def _figures(row: _native.Series) -> tuple[int, ...]:
    """Errors, abandoned calls, the requests' bytes and ticks, and then each bucket alone."""
    buckets = map(sub, row.buckets, (0, *row.buckets))
    return row.errors, row.abandoned, row.received if row.inbound else row.sent, row.ticks, *buckets


def _fine(words: Iterable[bytes], given: _Given | None = None, key: object = None) -> bytes:
    """One word for each bucket. A count that is too large for it stays among the classic buckets' only."""
    counts, full = dict[int, int](), 1 << _native.COUNT_BITS
    for word in memoryview(b"".join(words)).cast("Q"):
        counts[word // full] = counts.get(word // full, 0) + word % full
    news = ((bucket, *_since_last(given, (key, "fine", bucket), [count])) for bucket, count in counts.items())
    return b"".join(
        int(bucket * full + min(int(new), full - 1)).to_bytes(8, sys.byteorder) for bucket, new in news
    )


def _by_code(
    counts: list[_ByCode], reply_bytes: list[_ByCode], given: _Given | None, key: object
) -> list[tuple[object, ...]]:
    sums: dict[str, list[int]] = {}
    for column, rows in enumerate((counts, reply_bytes)):
        for code, amount in chain.from_iterable(rows):
            sums.setdefault(code, [0, 0])[column] += amount
    return [(code, *_since_last(given, (key, code), both)) for code, both in sums.items()]


def _label_sets(
    series: list[_native.Series], is_retired: bool, most: int
) -> dict[_Labels, list[_native.Series]]:
    """Those beyond the oldest `most` are one, as they would be for every other carrier."""
    label_sets: dict[_Labels, list[_native.Series]] = {}
    for row in series:
        labels = row.resource, row.inbound, "" if is_retired else row.origin, row.request_code
        if len(label_sets) >= most and labels not in label_sets:
            labels = _native.OVERFLOW, row.inbound, _native.OVERFLOW, _native.OVERFLOW
        label_sets.setdefault(labels, []).append(row)
    return label_sets


def carry_calls(
    old: Readable, new: _native.Segment, used_since: int = 0, given: _Given | None = None
) -> None:
    """Durations are left behind if the buckets differ."""
    reading, fits = old.read(not used_since), old.shape[2] == new.shape[2]
    source = old.identity if given is None else _native.FROM_PRIVATE_MEMORY
    parents = {(node.context, node.resource): node.parent for node in reading.nodes}
    most = new.size // (_ROOM_PER_LABEL_SET + 16 * len(new.shape[2]))
    for is_retired, series in ((False, reading.series), (True, reading.retired)):
        for labels, rows in _label_sets(series, is_retired, most).items():
            if (last_second := max([row.last_second for row in rows])) < max(used_since, 1):
                continue
            if labels[0] != rows[-1].resource:
                new.note(_native.TROUBLE_SERIES_OVERFLOW, 0)
            context = rows[0].context if labels[0] == rows[0].resource else _native.OVERFLOW
            key = labels, is_retired
            figures = _since_last(given, key, map(sum, zip(*map(_figures, rows), strict=True)))
            codes = _by_code([row.calls for row in rows], [row.reply_bytes for row in rows], given, key)
            refusals = _by_code([row.blocked for row in rows], [], given, (key, "refusals"))
            _native.carry_series(
                source,
                is_retired,
                labels,
                context or _native.DEFAULT_CONTEXT,
                parents.get((context, labels[0])) or "",
                last_second,
                codes,
                refusals,
                (*figures[:3], figures[3] * fits),
                figures[4:] * fits,
                min(row.born_ms for row in rows),
                _fine([row.fine for row in rows if fits], given, key),
            )


def carry_own_metrics(old: Readable, source: int, *, with_gauges: bool) -> None:
    """Live workers bring their own gauges, infos and enums along, so those are only for when all have ended."""
    for descriptor, rows in old.read_samples(None).items():
        definition = storage.read_definition(descriptor)
        if descriptor.startswith(builtin.PREFIX):
            cells, is_lasting, sums = len(rows[0][4]), False, storage.added_up(rows, are_totals=True)
        elif (
            definition and (with_gauges or not definition.is_state) and not definition.mode.startswith("live")
        ):
            cells, is_lasting = 0 if definition.mode else definition.cells, definition.is_lasting
            sums = storage.added_up(storage.as_earlier(definition, rows), are_totals=not definition.is_state)
        else:
            continue
        for key, variant, _, _, values, text, born_ms, fine in sums:
            with suppress(ValueError):  # only damage gives it too many values
                _native.carry_sample(
                    source, descriptor, cells, is_lasting, key, variant, values, text, born_ms, _fine([fine])
                )


def carry_choices(old: Readable, new: _native.Segment) -> None:
    """What the operator has chosen outlasts the file. Choices that the new segment has by now come first."""
    store.copy_operators(old, new)
    if not old.switched_on:
        new.switched_on = False
    if new.detailed_traffic_size is None:
        new.detailed_traffic_size = old.detailed_traffic_size
    ahead_ms = (new.now_ns - old.now_ns) // 10**6  # the wall clock may have been set between their births
    for salt, fingerprint, resource, open_until_ms in old.open_breakers():
        _native.carry_breaker(salt, fingerprint, resource, max(open_until_ms + ahead_ms, 1))


def is_filling(segment: _native.Segment) -> bool:
    return 0 < segment.filling_until - files.host_monotonic_ns() <= _LONGEST_FILLING


@contextmanager
def filling(segment: _native.Segment) -> Iterator[None]:
    """Keep other carriers away, and scrapes too: Prometheus would take the rest of a total for new calls."""
    segment.filling_until = files.host_monotonic_ns() + _LONGEST_FILLING
    try:
        yield
    finally:
        segment.filling_until = 0


class Left:
    """A segment that this process has left, for as long as it may have more to give."""

    def __init__(self, segment: _native.Segment, path: str) -> None:
        self.segment, self.path = segment, path  # the path of the segment that is to have its totals
        self._process = os.getpid()
        self._given: _Given | None = None if segment.path else {}
        self._due, self._pause = 0, _SECOND
        self._turn = _thread.allocate_lock()  # never waited for

    def carry_into(self, new: _native.Segment) -> bool:
        """Returns whether that was all."""
        if not self._turn.acquire(blocking=False):
            return False
        try:
            return self._carry_if_due(new)
        finally:
            self._turn.release()

    def _carry_if_due(self, new: _native.Segment) -> bool:
        old, now = self.segment, files.host_monotonic_ns()
        is_anothers = os.getpid() != self._process or (old.carried_to and not self._given)
        if old.carried_to not in (0, new.identity) or (not old.path and is_anothers):
            return True
        is_last = not old.attachments  # calls in flight hold on to theirs
        if (now < self._due and not is_last) or (old.path and is_filling(new)):
            return False
        self._due, self._pause = now + self._pause, min(2 * self._pause, _LONGEST_PAUSE)
        try:
            old.check()
            self._carry(old, new)
        except SegmentError:
            with suppress(SegmentError):
                store.copy_operators(old, new)  # each has a checksum
            return True
        return is_last

    def _carry(self, old: _native.Segment, new: _native.Segment) -> None:
        began = old.now_ns
        if old.carried_to:
            carry_calls(old, new, old.carried_at // _SECOND - 1, self._given)
        elif not old.path:
            carry_calls(old, new, given=self._given)
            carry_own_metrics(old, _native.FROM_PRIVATE_MEMORY, with_gauges=False)
        else:
            old.alert()  # so that no worker begins anything more there
            with filling(new):
                with suppress(SegmentError):
                    carry_choices(old, new)
                carry_calls(old, new)
                carry_own_metrics(old, old.identity, with_gauges=False)
        old.carried_at, old.carried_to = began, new.identity
