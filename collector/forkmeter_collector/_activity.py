"""Rates and percentiles between two snapshots."""

from collections.abc import Mapping
from dataclasses import replace
from operator import sub
from typing import NamedTuple

from forkmeter_collector import _durations
from forkmeter_collector._changes import changed
from forkmeter_collector._grouping import ByCode, Key, Label, group
from forkmeter_collector._values import Series, Snapshot


class Activity(NamedTuple):
    calls_per_second: float = 0.0
    errors_per_second: float = 0.0
    abandoned_per_second: float = 0.0
    blocked_per_second: float = 0.0
    p50_ms: float | None = None  # None if no call finished, or their durations are not known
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
    return (
        _count(series.calls),
        series.errors,
        series.abandoned,
        _count(series.blocked),
        series.received,
        series.sent,
    )


def activity_by(before: Snapshot, after: Snapshot, *labels: Label) -> Mapping[Key, Activity]:
    seconds = max(after.now_ms - before.now_ms, 1) / 1000
    pairs = list(changed(before, after))
    earlier = {series.ordinal: old for series, old in pairs if old}

    def change_of(series: Series) -> tuple[int, ...]:
        old = earlier.get(series.ordinal)
        return tuple(map(sub, _totals(series), _totals(old))) if old else _totals(series)

    def durations_of(series: Series) -> _durations.Durations:
        old = earlier.get(series.ordinal)
        return _durations.subtract(_durations.of_series(series), _durations.of_series(old) if old else b"")

    active = group(replace(after, series=[series for series, _ in pairs]), *labels)
    changes = dict(zip(active.keys, zip(active.sums(change_of), active.members, strict=True), strict=True))

    def activity(key: Key, in_flight: int, oldest: float | None, by_code: ByCode) -> Activity:
        if key not in changes:
            return Activity(in_flight=in_flight, oldest_seconds=oldest, calls=_count(by_code))
        change, members = changes[key]
        calls, errors, abandoned, blocked, received, sent = (round(count / seconds, 3) for count in change)
        p50, p95, p99, _ = _durations.percentiles(
            _durations.unpack(_durations.add(map(durations_of, members)))
        )
        return Activity(
            calls,
            errors,
            abandoned,
            blocked,
            p50,
            p95,
            p99,
            received,
            sent,
            in_flight,
            oldest,
            _count(by_code),
        )

    groups = group(after, *labels)
    figures = map(activity, groups.keys, groups.in_flight, groups.oldest_seconds, groups.calls)
    return dict(zip(groups.keys, figures, strict=True))
