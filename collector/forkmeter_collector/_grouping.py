"""Adding series up: `group(snapshot, "resource", "origin").errors`.

The result is columns, with one place for each group. A column is worked out when it is asked for.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import Any, Generic, Literal, TypeVar

from forkmeter._native import TICK_NS
from forkmeter_collector._running import oldest_calls
from forkmeter_collector._values import Series, Snapshot, add_windows

Label = Literal["context", "resource", "inbound", "origin", "request_code"]
Key = tuple[Any, ...]  # the labels' values
ByCode = tuple[tuple[str, int], ...]

_Key = TypeVar("_Key", bound=Hashable)
_Row = TypeVar("_Row")
_T = TypeVar("_T")


def _add_each(rows: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    return tuple(map(sum, zip(*rows, strict=True)))


def _add_by_code(rows: Iterable[ByCode]) -> ByCode:
    sums: dict[str, int] = {}
    for pairs in rows:
        for code, count in pairs:
            sums[code] = sums.get(code, 0) + count
    return tuple(sums.items())


def _oldest(ages: Iterable[float | None]) -> float | None:
    return max((age for age in ages if age is not None), default=None)


class Groups(Generic[_Key, _Row]):
    """Rows by key, in the order in which the keys first came."""

    def __init__(self, keys: Iterable[_Key], rows: Sequence[_Row]) -> None:
        members: defaultdict[_Key, list[_Row]] = defaultdict(list)
        for key, row in zip(keys, rows, strict=True):
            members[key].append(row)
        self.keys = tuple(members)
        self._members = tuple(members.values())
        # Most groups have one row, and a column copies those without a step of Python.
        self._firsts = [each[0] for each in self._members]
        self._shared = [(at, each) for at, each in enumerate(self._members) if len(each) > 1]

    @property
    def members(self) -> Sequence[Sequence[_Row]]:
        return tuple(map(tuple, self._members))

    def _column(self, figure: Callable[[_Row], _T], add: Callable[[Iterable[_T]], _T]) -> Sequence[_T]:
        column = list(map(figure, self._firsts))
        for at, rows in self._shared:
            column[at] = add(map(figure, rows))
        return tuple(column)

    def sums(self, figures: Callable[[_Row], tuple[int, ...]]) -> Sequence[tuple[int, ...]]:
        """Each of a row's figures, added up over its group."""
        return self._column(figures, _add_each)


def _summed(field: str, add: Callable[[Iterable[_T]], _T]) -> "cached_property[Sequence[_T]]":
    return cached_property(lambda groups: groups._column(attrgetter(field), add))


_add: Callable[[Iterable[int]], int] = sum


class SeriesGroups(Groups[Key, Series]):
    calls = _summed("calls", _add_by_code)
    blocked = _summed("blocked", _add_by_code)
    reply_bytes = _summed("reply_bytes", _add_by_code)
    errors = _summed("errors", _add)
    abandoned = _summed("abandoned", _add)
    in_flight = _summed("in_flight", _add)
    received = _summed("received", _add)
    sent = _summed("sent", _add)
    buckets = _summed("buckets", _add_each)
    _ticks = _summed("ticks", _add)
    # These two need a snapshot with windows.
    second = _summed("second", add_windows)
    minute = _summed("minute", add_windows)

    def __init__(self, snapshot: Snapshot, keys: Iterable[Key], rows: Sequence[Series]) -> None:
        super().__init__(keys, rows)
        self._snapshot = snapshot

    @property
    def seconds(self) -> Sequence[float]:
        """The finished calls' durations."""
        return tuple([ticks * TICK_NS / 1e9 for ticks in self._ticks])

    @property
    def oldest_seconds(self) -> Sequence[float | None]:
        """The age of the oldest call in flight, if there is one."""
        if not (ages := oldest_calls(self._snapshot)):
            return (None,) * len(self.keys)
        return self._column(lambda series: ages.get(series.ordinal), _oldest)


def group(
    snapshot: Snapshot, *labels: Label, where: Callable[[Series], object] | None = None
) -> SeriesGroups:
    """The series that agree in these labels are one group. With no labels they all are, under the key `()`."""
    rows = snapshot.series if where is None else list(filter(where, snapshot.series))
    values = [map(attrgetter(label), rows) for label in labels]
    return SeriesGroups(snapshot, zip(*values, strict=True) if labels else [()] * len(rows), rows)


def lately_used(snapshot: Snapshot) -> Snapshot:
    """Without the series that add nothing to any window or to the calls in flight, which most are in a large app."""
    return replace(
        snapshot, series=[each for each in snapshot.series if any(each.minute or ()) or each.in_flight]
    )
