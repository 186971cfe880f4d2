"""What each live worker is in the middle of. Only memory is read, so it does not matter if they all hang."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from forkmeter_collector._values import Lane, Series, Snapshot


class Running(NamedTuple):
    series: Series
    age_seconds: float


def running_calls(snapshot: Snapshot) -> Iterator[tuple[Lane, Sequence[Running]]]:
    """Each lane with its calls, oldest first."""
    wanted = {ordinal for lane in snapshot.lanes for ordinal, _ in lane.calls}
    series = {each.ordinal: each for each in snapshot.series if each.ordinal in wanted} if wanted else {}
    for lane in snapshot.lanes:
        calls = [
            Running(series[ordinal], max(snapshot.now_ms - started_ms, 0) / 1000)
            for ordinal, started_ms in lane.calls
            if ordinal in series
        ]
        yield lane, sorted(calls, key=lambda call: -call.age_seconds)


def oldest_calls(snapshot: Snapshot) -> Mapping[int, float]:
    """The age of each series' oldest call, by ordinal."""
    ages: dict[int, float] = {}
    for _, calls in running_calls(snapshot):
        for series, age in calls:
            ages[series.ordinal] = max(age, ages.get(series.ordinal, 0))
    return ages
