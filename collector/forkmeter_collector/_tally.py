"""An app's totals by the labels of each metric, as tables that the core adds up and writes out."""

from collections.abc import Iterable, Mapping
from operator import sub
from typing import NamedTuple

from forkmeter import _native
from forkmeter._native import Series, Table
from forkmeter._prometheus.folding import ZERO_THRESHOLD
from forkmeter._serving import histograms

__all__ = ["SHORTEST_SECONDS", "BuiltInTables", "CallTables", "Table", "Tally"]

SHORTEST_SECONDS = 2**-20  # one fine bucket has all calls that took no longer


class CallTables(NamedTuple):
    """The labels of the first three begin with the resource, "true" if inbound, the origin and the request code."""

    calls: Table  # errors, abandoned calls, bytes received, bytes sent
    responses: Table  # and the response code: calls
    refusals: Table  # and the kind: calls
    timings: Table  # without the origin: a histogram, whose sum is in ticks
    places: Table  # with only the first two: calls in flight, the age of the oldest

    @classmethod
    def empty(cls, bounds: tuple[float, ...], with_fine: bool) -> "CallTables":
        timings = Table(3, bounds=bounds, zero_threshold=SHORTEST_SECONDS * with_fine)
        return cls(Table(4, 4), Table(5), Table(5), timings, Table(2, 2))

    def add(self, series: Series) -> None:
        """As `tally.c` does. This is for a segment of the first release."""
        place = _place_of(series)
        call = *place, series.origin, series.request_code
        self.calls.add(call, (series.errors, series.abandoned, series.received, series.sent))
        for table, by_code in (self.responses, series.calls), (self.refusals, series.blocked):
            for code, count in by_code:
                table.add((*call, code), (count,))
        buckets = map(sub, series.buckets, (0, *series.buckets))
        self.timings.add((*place, series.request_code), (series.ticks, *buckets))
        self.places.add(place, (series.in_flight, 0))

    def add_ages(self, running: Iterable[tuple[Series, float]]) -> None:
        oldest: dict[tuple[str, str], float] = {}
        for series, age in running:
            oldest[_place_of(series)] = max(age, oldest.get(_place_of(series), 0))
        for place, age in oldest.items():
            self.places.add(place, (0, age))


def _place_of(series: Series) -> tuple[str, str]:
    return series.resource, "true" if series.inbound else "false"


class BuiltInTables(NamedTuple):
    breakdown: Table  # as `_breakdown.Key` and `Totals`, in ticks
    queue_times: Table
    first_bytes: Table  # by resource

    @staticmethod
    def empty_for(descriptor: bytes, with_fine: bool) -> Table | None:
        if descriptor == _native.BREAKDOWN.encode():
            return Table(3, 5)
        labels = {histograms.QUEUE: 0, histograms.FIRST_BYTE: 1}.get(descriptor)
        zero_threshold = ZERO_THRESHOLD * with_fine
        return (
            None if labels is None else Table(labels, bounds=histograms.BOUNDS, zero_threshold=zero_threshold)
        )

    @classmethod
    def among(cls, tables: Mapping[bytes, Table | None]) -> "BuiltInTables":
        descriptors = _native.BREAKDOWN.encode(), histograms.QUEUE, histograms.FIRST_BYTE
        found = (tables[each] if each in tables else cls.empty_for(each, False) for each in descriptors)
        return cls._make(found)


class Tally(NamedTuple):
    of_calls: CallTables
    built_in: BuiltInTables
    series: int  # without remainders
    active_series: int
    has_inbound: bool
