"""A ledger against readings that are hard to bring about."""

import itertools
import statistics
from contextlib import closing

import psutil
import pytest
from msgspec.structs import replace

from forkmeter import _native
from forkmeter_collector._durations import SHORTEST, pack
from forkmeter_collector._ledger import Ledger
from forkmeter_exporter._history.spool import Spool


class Staged:
    """A segment as a stopped writer leaves it: `settled` need not agree with the seconds before."""

    def __init__(self, now, calls, settled, sent=0):
        def window(count):
            return (0, 0, count, 0, 0)

        self.now_ns, seconds = now * 10**9, tuple((second, window(count)) for second, count in calls.items())
        totals = window(settled)
        self._row = _native.Seconds((64, "a", False, "", "", seconds, totals, 0, 0, sent, totals, b""))

    def read_seconds(self, first, used_since):
        return self.now_ns // 10**9, [self._row]


@pytest.mark.parametrize("base", [0, 2**40 - 6])
def test_calls_added_late_or_seen_early_are_booked_once(base):
    ledger = Ledger("web1", "shop", 1)
    ledger.book(Staged(600, {}, base))
    for reading in (
        Staged(602, {601: 5}, base + 5),
        Staged(604, {}, base + 6),  # one more has landed in second 601
        Staged(606, {}, base + 4),  # a checkpoint from before two of them has been written since
        Staged(608, {606: 3, 607: 1}, base + 8),
        Staged(610, {}, base + 8, sent=9),  # the bytes of a call that is already booked
    ):
        assert ledger.book(reading) == (True, 0)

    ((document, calls),) = ledger.publish(1)
    assert (document.seconds.calls[:8], calls, document.sent) == ([0, 5, 0, 1, 0, 0, 1, 1], 8, 9)


def test_a_reader_that_was_stopped_for_longer_than_the_ring_books_nothing_twice():
    ledger = Ledger("web1", "shop", 1)
    ledger.book(Staged(600, {}, 0))
    ledger.book(Staged(602, {}, 90))  # it read the clock, and the totals 90 seconds later
    ledger.book(Staged(694, dict.fromkeys(range(632, 694), 1), 92))

    assert sum(calls for _, calls in ledger.publish(1)) == 92


class Retiring:
    """A segment whose series leave it when they are retired, and come back under a new ordinal."""

    def __init__(self):
        self.now_ns, self.series, self._ordinals = 600 * 10**9, {}, itertools.count(2**64 - 1, -1)

    def call(self, *resources):
        """One call to each, and then the second ends."""
        second = self.now_ns // 10**9
        for resource in resources:
            ordinal, seconds = self.series.get(resource) or (next(self._ordinals), ())
            self.series[resource] = ordinal, (*seconds, second)
        self.now_ns += 10**9

    def read_seconds(self, first, used_since):
        def row(resource, ordinal, seconds):
            recent = tuple((second, (0, 0, 1, 0, 0)) for second in seconds if second >= first)
            totals, durations = (0, 0, len(seconds), 0, 0), pack({SHORTEST: len(seconds)})
            return _native.Seconds(
                (ordinal, resource, False, "", "", recent, totals, 0, 0, 0, totals, durations)
            )

        rows = [row(name, *each) for name, each in self.series.items() if each[1][-1] >= used_since]
        return self.now_ns // 10**9, rows


def next_minute(ledger, segment):
    segment.now_ns += 59 * 10**9
    ledger.book(segment)
    return sum(calls for _, calls in ledger.publish(1))


def test_retired_series_are_forgotten_and_count_from_zero_when_they_return():
    ledger, segment, calls = Ledger("web1", "shop", 1), Retiring(), 0
    for minute in range(200):
        segment.call("lasting", f"passing {minute}", f"returning {minute % 5}")
        calls += next_minute(ledger, segment)
        segment.series = {"lasting": segment.series["lasting"]}

        assert len(ledger.booked) == len(ledger.durations) <= 5
    assert calls == 600


def test_a_series_that_one_reading_overlooks_is_not_booked_again():
    ledger, segment = Ledger("web1", "shop", 1), Retiring()
    segment.call("a")
    assert next_minute(ledger, segment) == 1

    for _ in range(3):
        series, segment.series = segment.series, {}
        segment.call()
        assert next_minute(ledger, segment) == 0
        segment.series = series
        segment.call("a")
        assert next_minute(ledger, segment) == 1


def test_a_stored_ledger_comes_back_the_same_and_a_step_writes_nothing_for_idle_series(tmp_path):
    ledger, segment, sizes = Ledger("web1", "shop", 1), Retiring(), []
    segment.call(*map(str, range(5000)))
    next_minute(ledger, segment)
    with closing(Spool(tmp_path / "spool.db")) as spool:
        for second in range(200):
            segment.call("busy", f"passing {second}")
            segment.series.pop(f"passing {second - 5}", None)
            ledger.book(segment)
            if second % 7 == 0:
                ledger.publish(second)
            before = psutil.Process().io_counters().write_chars
            spool.save({"shop": ledger}, [], 0, whole=False, unsaved_calls=0)
            sizes.append(psutil.Process().io_counters().write_chars - before)

        assert spool.ledgers() == {"shop": replace(ledger, missing=set())}
    assert statistics.median(sizes) < 10_000 < sizes[0]


def test_a_ledgers_journal_stays_short(tmp_path):
    ledger, segment = Ledger("web1", "shop", 1), Retiring()
    with closing(Spool(tmp_path / "spool.db")) as spool:
        for _ in range(300):
            segment.call("a")
            ledger.book(segment)
            ledger.publish(1)
            spool.save({"shop": ledger}, [], 0, whole=False, unsaved_calls=0)

            assert spool.ledgers() == {"shop": ledger}
        with spool.reading() as connection:
            assert connection.execute("SELECT count(*) FROM journal").fetchone()[0] < 20
