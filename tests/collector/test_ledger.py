"""A ledger against readings that are hard to bring about."""

import pytest

from forkmeter import _native
from forkmeter_collector._ledger import Ledger


class Staged:
    """A segment as a stopped writer leaves it: `settled` need not agree with the seconds before."""

    def __init__(self, now, calls, settled, sent=0):
        def window(count):
            return (0, 0, count, 0, 0)

        self.now_ns, seconds = now * 10**9, tuple((second, window(count)) for second, count in calls.items())
        self._row = _native.Seconds((64, "a", False, "", "", seconds, window(settled), 0, 0, sent))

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
