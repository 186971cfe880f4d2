"""Rates and percentiles between two snapshots of one segment."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from operator import add, sub
from typing import NamedTuple, TypeVar

from forkmeter import _native
from forkmeter_collector._running import oldest_calls
from forkmeter_collector._snapshot import Snapshot

_Key = TypeVar("_Key", bound=Hashable)


class Activity(NamedTuple):
    calls_per_second: float = 0
    errors_per_second: float = 0
    blocked_per_second: float = 0
    p50_ms: float | None = None  # None if no call finished
    p99_ms: float | None = None
    received_per_second: float = 0
    sent_per_second: float = 0
    in_flight: int = 0
    oldest_seconds: float | None = None
    calls: int = 0  # since the segment was made


def percentile(share: float, bounds: Sequence[float], buckets: Sequence[int]) -> float | None:
    """In seconds, estimated as Prometheus does: evenly within a bucket, and never above the last bound."""
    if not buckets or buckets[-1] <= 0:
        return None
    rank = share * buckets[-1]
    if (at := bisect_left(buckets, rank)) >= len(bounds):
        return bounds[-1]
    low, below = (bounds[at - 1], buckets[at - 1]) if at else (0, 0)
    return low + (bounds[at] - low) * (rank - below) / (buckets[at] - below)


def _totals(series: _native.Series) -> tuple[int, ...]:
    calls, blocked = (sum(count for _, count in pairs) for pairs in (series.calls, series.blocked))
    return calls, series.errors, blocked, series.received, series.sent, *series.buckets


def activity_by(
    before: Snapshot, after: Snapshot, key: Callable[[_native.Series], _Key]
) -> dict[_Key, Activity]:
    earlier = {each.ordinal: each for each in before.series} if before.identity == after.identity else {}
    seconds, ages = max(after.now_ms - before.now_ms, 1) / 1000, oldest_calls(after)
    groups = defaultdict(list)
    for series in after.series:
        groups[key(series)].append(series)

    def activity(group: list[_native.Series]) -> Activity:
        change = [0] * (5 + len(group[0].buckets))
        for series in group:
            if (old := earlier.get(series.ordinal)) != series:
                totals = _totals(series)
                change = list(map(add, change, map(sub, totals, _totals(old)) if old else totals))
        calls, errors, blocked, received, sent = (round(count / seconds, 3) for count in change[:5])
        p50, p99 = (percentile(share, after.shape.buckets, change[5:]) for share in (0.5, 0.99))
        return Activity(
            calls,
            errors,
            blocked,
            p50 and round(p50 * 1000, 3),
            p99 and round(p99 * 1000, 3),
            received,
            sent,
            sum(series.in_flight for series in group),
            max((ages[series.ordinal] for series in group if series.ordinal in ages), default=None),
            sum(count for series in group for _, count in series.calls),
        )

    return {name: activity(group) for name, group in groups.items()}
