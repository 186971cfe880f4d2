"""What happened lately: rates and percentiles between two snapshots, and the last minute of one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import sub
from typing import NamedTuple

from forkmeter_collector._changes import changed
from forkmeter_collector._grouping import ByCode, Key, Label, SeriesGroups, group
from forkmeter_collector._percentiles import Spread, add_series, percentiles_ms
from forkmeter_collector._values import Series, Snapshot


class Activity(NamedTuple):
    calls_per_second: float = 0.0
    errors_per_second: float = 0.0
    blocked_per_second: float = 0.0
    p50_ms: float | None = None  # None if no call finished
    p95_ms: float | None = None
    p99_ms: float | None = None
    received_per_second: float = 0.0
    sent_per_second: float = 0.0
    in_flight: int = 0
    oldest_seconds: float | None = None
    calls: int = 0  # the total of the series that have not been retired


def _count(by_code: ByCode) -> int:
    return sum(count for _, count in by_code)


def _totals(series: Series) -> tuple[int, ...]:
    return _count(series.calls), series.errors, _count(series.blocked), series.received, series.sent


def activity_by(before: Snapshot, after: Snapshot, *labels: Label) -> Mapping[Key, Activity]:
    seconds, bounds = max(after.now_ms - before.now_ms, 1) / 1000, after.shape.buckets
    pairs = list(changed(before, after))
    earlier = {series.ordinal: old for series, old in pairs if old}

    def change_of(series: Series) -> tuple[int, ...]:
        old = earlier.get(series.ordinal)
        return tuple(map(sub, _totals(series), _totals(old))) if old else _totals(series)

    def spread_of(members: Sequence[Series]) -> Spread:
        spread: Spread = {}
        for series in members:
            # The first release's durations are left out while it runs beside a segment with other buckets.
            if not (old := earlier.get(series.ordinal)) or before.shape.buckets == bounds:
                add_series(spread, series, bounds)
                if old:
                    add_series(spread, old, bounds, -1)
        return spread

    active = group(replace(after, series=[series for series, _ in pairs]), *labels)
    changes = dict(zip(active.keys, zip(active.sums(change_of), active.members, strict=True), strict=True))

    def activity(key: Key, in_flight: int, oldest: float | None, by_code: ByCode) -> Activity:
        if key not in changes:
            return Activity(in_flight=in_flight, oldest_seconds=oldest, calls=_count(by_code))
        change, members = changes[key]
        calls, errors, blocked, received, sent = (round(count / seconds, 3) for count in change)
        p50, p95, p99 = percentiles_ms(spread_of(members))
        return Activity(
            calls, errors, blocked, p50, p95, p99, received, sent, in_flight, oldest, _count(by_code)
        )

    groups = group(after, *labels)
    figures = map(activity, groups.keys, groups.in_flight, groups.oldest_seconds, groups.calls)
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
