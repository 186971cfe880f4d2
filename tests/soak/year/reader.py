"""Holding what the collector serves against the ledger."""

import os
from collections import Counter

from forkmeter import _native
from forkmeter._segment import files
from forkmeter_collector._custom import own_families
from forkmeter_collector._durations import of_series, unpack
from forkmeter_collector._grouping import group
from forkmeter_collector._reader import take_snapshot
from tests.soak.year.ledger import LEAST, MOST
from tests.soak.year.releases import release
from tests.support.durations import durations

DEPLOY, IS_OVER = range(2)  # the driver's notices


def served(snapshot):
    """The figures by the ledger's names, and the parts of the duration histograms."""
    figures, series = Counter(), group(snapshot, "resource", "origin")
    for kind, column in (
        ("in flight", series.in_flight),
        ("abandoned", series.abandoned),
        ("errors", series.errors),
        ("sent", series.sent),
        ("blocked", [sum(count for _, count in kinds) for kinds in series.blocked]),
    ):
        figures.update({(kind, *key): value for key, value in zip(series.keys, column, strict=True) if value})
    for key, codes in zip(series.keys, series.calls, strict=True):
        assert _native.OVERFLOW not in (*key, *dict(codes)), f"{key} has overflowed: {codes}"
        for code, count in codes:
            figures[("calls", *key, code)] = count
    timings, histograms = durations(snapshot), {}
    for (resource, *_), buckets, seconds, members in zip(
        timings.keys, timings.buckets, timings.seconds, timings.members, strict=True
    ):
        fine = Counter()
        for member in members:
            fine.update({("fine", bucket): calls for bucket, calls in unpack(of_series(member)).items()})
            in_words = sum(word % 2**_native.COUNT_BITS for word in memoryview(member.fine).cast("Q"))
            assert in_words == member.buckets[-1], f"{resource} has calls that are in no fine bucket"
        figures["durations", resource] = buckets[-1]
        histograms["durations", resource] = {**dict(enumerate(buckets)), "seconds": seconds, **fine}
    for family in own_families(snapshot):
        for suffix, labels, value, exemplar in family.samples:
            name, key = family.definition.name, labels["key"]
            assert key != _native.OVERFLOW, f"{name} has overflowed"
            if suffix in ("", "_total", "_count"):
                figures["own", name, key] = int(value)
            if exemplar:
                figures["exemplars", name, key] += 1
                assert exemplar.labels == {"of": key}, f"{name} of {key} has the exemplar {exemplar}"
    return figures, histograms


class Reader:
    """Reads all the time, whatever the workers and the sweep are doing."""

    def __init__(self, app, ledger, notices):
        self.app, self.ledger, self.notices = app, ledger, notices
        self.last, self.last_histograms = {}, {}

    def keep_reading(self):
        """Returns how many reads there were, and during how many of them something was retired."""
        os.nice(8)
        segment, reads, disturbed = files.map_for_reading(self.app), 0, 0
        while not self.notices[IS_OVER]:
            disturbed += self.read(segment)
            reads += 1
        return reads, disturbed

    def read(self, segment):
        live = release(self.notices[DEPLOY]).figures
        least = {
            each: self.ledger.bound(each, LEAST) for each in live if each[0] not in ("in flight", "admitted")
        }
        retiring = segment.sweep[3]
        snapshot = take_snapshot(self.app)
        is_disturbed = segment.sweep[3] != retiring
        still_live = least.keys() & release(self.notices[DEPLOY]).figures
        most = {each: self.ledger.bound(each, MOST) for each in still_live}
        figures, histograms = served(snapshot)
        for each in still_live:
            value, last = figures[each], self.last.get(each, 0)
            assert value >= last, f"{each} fell from {last} to {value}"
            # A dead worker's calls are abandoned before the driver has moved them in the ledger.
            is_within = least[each] <= value and (value <= most[each] or each[0] == "abandoned")
            assert is_within, f"{each} was read as {value}, not {least[each]} to {most[each]}"
            now, before = histograms.get(each, {}), self.last_histograms.get(each, {})
            fallen = [part for part, value in before.items() if now.get(part, 0) < value]
            assert not fallen, f"{fallen} of {each} fell from {before} to {now}"
        self.last, self.last_histograms = figures, histograms
        return is_disturbed
