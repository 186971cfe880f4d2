"""The page's percentiles. Shared memory has only total durations, so some are kept from one request to the next."""

import threading
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from forkmeter_collector import _durations
from forkmeter_collector._durations import Durations, Percentiles, of_series
from forkmeter_collector._values import Series, Snapshot

_LONGEST_MS = 59_000  # so that each series that has changed is among those of the last minute
_MARK_EVERY_MS = 29_500
_MOST_APPS = 4


class _Mark(NamedTuple):
    now_ms: int
    durations: Mapping[int, Durations]  # by ordinal


_marks: dict[object, list[_Mark]] = {}  # by an app and its segments, the one last asked for last
_lock = threading.Lock()


def _oldest_mark(snapshot: Snapshot) -> _Mark:
    key, now = (snapshot.app, *snapshot.ordinal_bases.items()), snapshot.now_ms
    with _lock:
        marks = _marks[key] = [each for each in _marks.pop(key, ()) if now - each.now_ms <= _LONGEST_MS]
        if not marks or now - marks[-1].now_ms >= _MARK_EVERY_MS:
            marks.append(_Mark(now, {series.ordinal: of_series(series) for series in snapshot.series}))
        if len(_marks) > _MOST_APPS:
            del _marks[next(iter(_marks))]
        return marks[0]


class Lately:
    """The time since an earlier request for this app, of up to a minute. At the first it is none."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._mark = _oldest_mark(snapshot)
        self.seconds = max(snapshot.now_ms - self._mark.now_ms, 0) / 1000

    def percentiles(self, members: Iterable[Series]) -> Percentiles:
        new = (
            _durations.subtract(of_series(series), self._mark.durations.get(series.ordinal, b""))
            for series in members
            if not series.is_remainder
        )
        return _durations.percentiles(_durations.unpack(_durations.add(new)))
