"""The histograms of a snapshot, added up in Python."""

from operator import attrgetter

from forkmeter_collector._grouping import SeriesGroups


def durations(snapshot):
    """By resource, `inbound` and request code, with the durations of retired series, so that no histogram falls."""
    key, rows = attrgetter("resource", "inbound", "request_code"), snapshot.series
    if snapshot.retired:
        served = set(map(key, rows))
        rows = [*rows, *(row for row in snapshot.retired if key(row) in served)]
    return SeriesGroups(snapshot, map(key, rows), rows)
