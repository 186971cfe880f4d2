"""For how long an app's workers have had a request in hand. `busy.c` tells the workers' side."""

import threading

from forkmeter import _native

# A worker notes the end of a request just after it has read the clock. A running request is counted only up to this
# long ago, so that the total does not fall back then.
_MARGIN_MICROSECONDS = 100_000
_MOST_REMEMBERED = 10_000

# The highest total given, by segment and base. What is read can fall a little: when a worker is killed, until another
# ends its request, and when one is stopped or throttled between reading the clock and noting the end. Prometheus would
# take that for a reset, and the whole total for new work.
_highest: dict[tuple[int, int], int] = {}
_lock = threading.Lock()


def busy_seconds(segment: _native.Segment) -> float:
    now, base, lanes = segment.read_busy()
    whole = -base
    for total, until, is_alive in lanes:
        whole += total + (max(until, now - _MARGIN_MICROSECONDS) if until and is_alive else until)
    with _lock:
        if len(_highest) > _MOST_REMEMBERED:
            _highest.clear()
        whole = _highest[segment.identity, base] = max(whole, _highest.get((segment.identity, base), 0))
    return whole / 1e6
