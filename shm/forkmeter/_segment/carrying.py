"""Carry totals into this process's segment from one that it has left: a deleted one, or private memory.

Every worker that had the old segment does this, and the C core sees to it that nothing counts twice. The first
takes everything. The others, and a worker whose calls are still ending there, take only what has been used since.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from operator import sub

from forkmeter import _native
from forkmeter._errors import SegmentError
from forkmeter._prometheus import storage
from forkmeter._rules import store
from forkmeter._segment import files
from forkmeter._segment.interface import Readable

_SECOND = 10**9
_LONGEST_FILLING = 10 * _SECOND
_LONGEST_PAUSE = 600 * _SECOND

_Labels = tuple[str, bool, str, str]  # resource, inbound, origin, request code
# What has been carried out of private memory, where it is added and so must not be given again.
_Given = dict[object, list[float]]


def _since_last(given: _Given | None, key: object, totals: Iterable[float]) -> list[float]:
    totals = list(totals)
    if given is None:
        return totals
    before, given[key] = given.get(key), totals
    return list(map(sub, totals, before)) if before else totals


def _carry_label_set(
    source: int, rows: list[_native.Series], is_retired: bool, parent: str, fits: bool, given: _Given | None
) -> None:
    first = rows[0]
    labels = first.resource, first.inbound, first.origin, first.request_code
    calls, reply_bytes, refusals = Counter[str](), Counter[str](), Counter[str]()
    for row in rows:
        calls.update(dict(row.calls))
        reply_bytes.update(dict(row.reply_bytes))
        refusals.update(dict(row.blocked))

    def new(what: object, *totals: int) -> list[float]:
        return _since_last(given, (labels, is_retired, what), totals)

    def added(figures: Iterable[Iterable[int]]) -> Iterator[int]:
        return map(sum, zip(*figures, strict=True))

    others = ((r.errors, r.abandoned, r.received if r.inbound else r.sent, r.ticks * fits) for r in rows)
    buckets = [high - low for low, high in pairwise((0, *added(row.buckets for row in rows)))] if fits else []
    _native.carry_series(
        source,
        is_retired,
        labels,
        first.context or _native.DEFAULT_CONTEXT,
        parent,
        max(row.last_second for row in rows),
        [(code, *new(("code", code), calls[code], reply_bytes[code])) for code in calls | reply_bytes],
        [(kind, *new(("kind", kind), count, 0)) for kind, count in refusals.items()],
        tuple(new("others", *added(others))),
        new("buckets", *buckets),
    )


def carry_calls(old: Readable, new: Readable, used_since: int = 0, given: _Given | None = None) -> None:
    """Durations are left behind if the buckets differ."""
    reading, fits = old.read(not used_since), old.shape[2] == new.shape[2]
    source = old.identity if given is None else _native.FROM_PRIVATE_MEMORY
    parents = {(node.context, node.resource): node.parent for node in reading.nodes}
    for is_retired, series in enumerate((reading.series, reading.retired)):
        label_sets: defaultdict[_Labels, list[_native.Series]] = defaultdict(list)
        for row in series:
            label_sets[row.resource, row.inbound, "" if is_retired else row.origin, row.request_code].append(
                row
            )
        for rows in label_sets.values():
            if any(row.last_second >= max(used_since, 1) for row in rows):
                parent = parents.get((rows[0].context, rows[0].resource)) or ""
                _carry_label_set(source, rows, bool(is_retired), parent, fits, given)


def carry_own_metrics(old: Readable, *, with_gauges: bool, given: _Given | None = None) -> None:
    """Live workers bring their own gauges, infos and enums along, so those are only for when all have ended."""
    source = old.identity if given is None else _native.FROM_PRIVATE_MEMORY
    for descriptor, rows in old.read_samples(None).items():
        definition = storage.read_definition(descriptor)
        if not definition or (definition.is_state and not with_gauges) or definition.mode.startswith("live"):
            continue
        cells, is_lasting = 0 if definition.mode else definition.cells, definition.is_lasting
        for key, variant, _, _, values, text in storage.added_up(
            definition, storage.as_earlier(definition, rows)
        ):
            values = tuple(_since_last(given, (descriptor, key, variant), values))
            _native.carry_sample(source, descriptor, cells, is_lasting, key, variant, values, text)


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

    def carry_into(self, new: _native.Segment) -> bool:
        """Returns whether that was all."""
        old, now = self.segment, files.host_monotonic_ns()
        if old.carried_to not in (0, new.identity) or (not old.path and os.getpid() != self._process):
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
            carry_own_metrics(old, with_gauges=False, given=self._given)
        else:
            old.alert()  # so that no worker begins anything more there
            with filling(new):
                carry_choices(old, new)
                carry_calls(old, new)
                carry_own_metrics(old, with_gauges=False)
        old.carried_at, old.carried_to = began, new.identity
