"""The one operation that adds series up: `group(snapshot, "resource", "origin").errors`.

The result is columns, with one place for each group. A column is worked out when it is asked for.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import attrgetter
from typing import Any, Generic, Literal, TypeVar

from forkmeter import _native
from forkmeter_collector._running import oldest_calls
from forkmeter_collector._values import Series, Snapshot, Window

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


def _add_windows(rows: Iterable[Window]) -> Window:
    return Window(_add_each(rows))  # type: ignore[arg-type, call-arg]  # the C type takes one sequence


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


class SeriesGroups(Groups[Key, Series]):
    """Each column is the sum of the series' field of its name, unless it says otherwise."""

    def __init__(self, snapshot: Snapshot, keys: Iterable[Key], rows: Sequence[Series]) -> None:
        super().__init__(keys, rows)
        self._snapshot = snapshot

    def _total(self, field: str) -> Sequence[int]:
        return self._column(attrgetter(field), sum)

    def _by_code(self, field: str) -> Sequence[ByCode]:
        return self._column(attrgetter(field), _add_by_code)

    def _window(self, field: str) -> Sequence[Window]:
        assert not self._firsts or self._firsts[0].second, "the snapshot was taken without windows"
        return self._column(attrgetter(field), _add_windows)

    @property
    def calls(self) -> Sequence[ByCode]:
        return self._by_code("calls")

    @property
    def blocked(self) -> Sequence[ByCode]:
        return self._by_code("blocked")

    @property
    def reply_bytes(self) -> Sequence[ByCode]:
        return self._by_code("reply_bytes")

    @property
    def errors(self) -> Sequence[int]:
        return self._total("errors")

    @property
    def abandoned(self) -> Sequence[int]:
        return self._total("abandoned")

    @property
    def in_flight(self) -> Sequence[int]:
        return self._total("in_flight")

    @property
    def received(self) -> Sequence[int]:
        return self._total("received")

    @property
    def sent(self) -> Sequence[int]:
        return self._total("sent")

    @property
    def second(self) -> Sequence[Window]:
        return self._window("second")

    @property
    def minute(self) -> Sequence[Window]:
        return self._window("minute")

    @property
    def buckets(self) -> Sequence[tuple[int, ...]]:
        return self.sums(attrgetter("buckets"))

    @property
    def seconds(self) -> Sequence[float]:
        """The finished calls' durations."""
        return tuple([ticks * _native.TICK_NS / 1e9 for ticks in self._total("ticks")])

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
