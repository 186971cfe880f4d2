"""What happened lately: rates and percentiles between two snapshots, and the last minute of one."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import sub
from typing import NamedTuple

from forkmeter_collector._changes import changed
from forkmeter_collector._grouping import ByCode, Key, Label, SeriesGroups, group
from forkmeter_collector._values import Series, Snapshot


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
    calls: int = 0  # the total of the series that have not been retired


def percentile(share: float, bounds: Sequence[float], buckets: Sequence[int]) -> float | None:
    """In seconds, estimated as Prometheus does: evenly within a bucket, and never above the last bound."""
    if not buckets or buckets[-1] <= 0:
        return None
    rank = share * buckets[-1]
    if (at := bisect_left(buckets, rank)) >= len(bounds):
        return bounds[-1]
    low, below = (bounds[at - 1], buckets[at - 1]) if at else (0, 0)
    return low + (bounds[at] - low) * (rank - below) / (buckets[at] - below)


def _count(by_code: ByCode) -> int:
    return sum(count for _, count in by_code)


def _totals(series: Series) -> tuple[int, ...]:
    return (
        _count(series.calls),
        series.errors,
        _count(series.blocked),
        series.received,
        series.sent,
        *series.buckets,
    )


def activity_by(before: Snapshot, after: Snapshot, *labels: Label) -> Mapping[Key, Activity]:
    seconds, bounds = max(after.now_ms - before.now_ms, 1) / 1000, after.shape.buckets
    nothing = (0,) * (5 + len(bounds) + 1)
    rows, changes = [], {}
    for series, old in changed(before, after):
        change = tuple(map(sub, _totals(series), _totals(old))) if old else _totals(series)
        # The first release's durations are left out while it runs beside a segment with other buckets.
        is_comparable = not old or before.shape.buckets == bounds
        rows.append(series)
        changes[series.ordinal] = change if is_comparable else change[:5] + nothing[5:]

    def activity(change: Sequence[int], in_flight: int, oldest: float | None, by_code: ByCode) -> Activity:
        calls, errors, blocked, received, sent = (round(count / seconds, 3) for count in change[:5])
        p50, p99 = (percentile(share, bounds, change[5:]) for share in (0.5, 0.99))
        p50, p99 = p50 and round(p50 * 1000, 3), p99 and round(p99 * 1000, 3)
        return Activity(calls, errors, blocked, p50, p99, received, sent, in_flight, oldest, _count(by_code))

    groups, active = group(after, *labels), group(replace(after, series=rows), *labels)
    by_group = dict(zip(active.keys, active.sums(lambda series: changes[series.ordinal]), strict=True))
    sums = (by_group.get(key, nothing) for key in groups.keys)
    figures = map(activity, sums, groups.in_flight, groups.oldest_seconds, groups.calls)
    return dict(zip(groups.keys, figures, strict=True))


class LastMinute(NamedTuple):
    passed: int = 0
    blocked: int = 0
    finished: int = 0
    failed: int = 0
    microseconds: int = 0
    in_flight: int = 0
    oldest_seconds: float | None = None
    series: Sequence[Series] = ()  # for `Reader.sum_seconds`


def last_minute(groups: SeriesGroups) -> Mapping[Key, LastMinute]:
    columns = zip(
        groups.keys, groups.minute, groups.in_flight, groups.oldest_seconds, groups.members, strict=True
    )
    return {
        key: LastMinute(*minute, in_flight, age, series) for key, minute, in_flight, age, series in columns
    }
