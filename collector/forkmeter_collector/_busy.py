"""For how long an app's workers have had a request in hand. `busy.c` tells the workers' side."""

from forkmeter import _native

# A worker notes the end of a request just after it has read the clock. A running request is counted only up to this
# long ago, so that the total does not fall back then.
_MARGIN_MICROSECONDS = 100_000
_MOST_REMEMBERED = 10_000

# Up to when a lane's request was last counted. If its worker is killed, the count stays there until another ends it.
_counted: dict[tuple[int, int], tuple[int, int]] = {}


def busy_seconds(segment: _native.Segment) -> float:
    now, base, lanes = segment.read_busy()
    if len(_counted) > _MOST_REMEMBERED:
        _counted.clear()
    whole = -base
    for number, (total, until, is_alive) in enumerate(lanes):
        if until:
            of_total, counted = _counted.get((segment.identity, number), (total, 0))
            until = max(until, counted * (of_total == total), (now - _MARGIN_MICROSECONDS) * is_alive)
            _counted[segment.identity, number] = total, until
        whole += total + until
    return max(whole, 0) / 1e6
