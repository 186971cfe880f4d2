"""Each endpoint's percentiles. The breakdown's rows have no buckets, so they come from its inbound series."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from forkmeter_collector import _durations
from forkmeter_collector._breakdown import Key, Rows
from forkmeter_collector._changes import changed
from forkmeter_collector._durations import UNKNOWN, Durations, Percentiles, of_series
from forkmeter_collector._reader import Reader
from forkmeter_collector._values import OVERFLOW, Series, Snapshot


def read_endpoints(app: str) -> tuple[Rows, Snapshot]:
    reader = Reader(app)
    return reader.breakdown(), reader.snapshot()


def _finished(after: Snapshot, before: Snapshot | None) -> Iterator[tuple[Series, Series | None]]:
    return changed(before, after) if before else ((each, None) for each in (*after.series, *after.retired))


def percentiles_of(rows: Rows, after: Snapshot, before: Snapshot | None = None) -> Mapping[str, Percentiles]:
    """By endpoint. Each says how many calls it is of, which need not be as many as the endpoint's row has."""
    parts = defaultdict[str, list[Durations]](list)
    for series, old in _finished(after, before):
        # Series and rows overflow apart, so theirs are other calls.
        if series.inbound and series.resource != OVERFLOW and Key(series.resource) in rows:
            parts[series.resource].append(
                _durations.subtract(of_series(series), of_series(old) if old else b"")
            )
    found = {}
    for endpoint, its_parts in parts.items():
        counts = _durations.unpack(_durations.add(its_parts))
        # The first release's durations are unknown, but its calls are in no row.
        unknown = counts.pop(UNKNOWN, 0)
        unknown = min(unknown, max(rows[Key(endpoint)].calls - sum(counts.values()), 0))
        found[endpoint] = _durations.percentiles(counts | {UNKNOWN: unknown})
    return found
