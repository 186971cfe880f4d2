"""Share durations out between two spans of time, of which only the calls and their summed time are known.

The rings have no buckets, so this is needed for a reading that spans the start of a minute. Of all the ways to share
that give each span its calls and its time, it takes the likeliest: the log-odds that a call is the quicker span's
fall in a straight line with its duration. Spans that are alike get alike shares, and a spike stays where its time is.
"""

from collections.abc import Sequence
from math import exp, log, log1p
from operator import mul

from forkmeter_collector._durations import Durations, middle, pack, subtract, unpack

_NEAR = 0.025  # a bucket's middle tells a duration no better
_MOST_STEPS = 60


def _chance(log_odds: float) -> float:
    return 1 / (1 + exp(min(-log_odds, 700)))


def _fit(counts: Sequence[int], excesses: Sequence[float], calls: int) -> list[float]:
    """How many of each count to take, so that they are `calls` and their excesses cancel. It is Newton's method."""

    def cost(level: float, slope: float) -> float:
        odds = (level + slope * excess for excess in excesses)
        return sum(map(mul, counts, (max(each, 0) + log1p(exp(-abs(each))) for each in odds))) - level * calls

    level, slope = log(calls / (sum(counts) - calls)), 0.0
    for _ in range(_MOST_STEPS):
        chances = [_chance(level + slope * excess) for excess in excesses]
        taken = list(map(mul, counts, chances))
        too_many, too_long = sum(taken) - calls, sum(map(mul, taken, excesses))
        if abs(too_many) < 0.25 and too_long <= _NEAR * calls:
            break
        weights = [each * (1 - chance) for each, chance in zip(taken, chances, strict=True)]
        moments = list(map(mul, weights, excesses))
        a, b, c = sum(weights), sum(moments), sum(map(mul, moments, excesses))
        if (determinant := a * c - b * b) <= 1e-12 * a * c:
            break
        step = (b * too_long - c * too_many) / determinant, (b * too_many - a * too_long) / determinant
        before, size = cost(level, slope), 1.0
        while size > 1e-9 and not cost(level + size * step[0], slope + size * step[1]) <= before:
            size /= 2
        if size <= 1e-9:
            break
        level, slope = level + size * step[0], slope + size * step[1]
    return taken


def _whole(shares: Sequence[float], counts: Sequence[int], calls: int) -> list[int]:
    """Whole numbers near the shares, within the counts, that add up to `calls`. Any doubt goes to the quickest."""
    taken, wanted, given = [], 0.0, 0
    for share, count in zip(shares[::-1], counts[::-1], strict=True):
        wanted += share
        taken.append(max(min(round(wanted) - given, count, calls - given), 0))
        given += taken[-1]
    taken.reverse()
    for at, count in enumerate(counts):
        given += (more := min(count - taken[at], calls - given))
        taken[at] += more
    return taken


def _quicker_part(counts: Sequence[int], times: Sequence[float], calls: int, time: float) -> list[int]:
    quickest = _whole([0] * len(counts), counts, calls)
    if time <= sum(map(mul, quickest, times)):
        return quickest
    return _whole(_fit(counts, [each * calls / time - 1 for each in times], calls), counts, calls)


def take(durations: Durations, all_microseconds: int, calls: int, microseconds: int) -> Durations:
    """The share of a span that has these calls and microseconds."""
    if calls <= 0:
        return b""
    by_bucket = unpack(durations)
    counts, times = list(by_bucket.values()), [middle(bucket) * 1e6 for bucket in by_bucket]
    if (other_calls := sum(counts) - calls) <= 0:
        return durations
    # An entry with a count is that many calls in the buckets, but its time is in the rings once.
    scale = sum(map(mul, counts, times)) / max(all_microseconds, 1)
    scale = 1 if abs(scale - 1) < _NEAR else scale
    time, other_time = microseconds * scale, (all_microseconds - microseconds) * scale
    if time * other_calls <= other_time * calls:
        return pack(dict(zip(by_bucket, _quicker_part(counts, times, calls, time), strict=True)))
    others = _quicker_part(counts, times, other_calls, other_time)
    return subtract(durations, pack(dict(zip(by_bucket, others, strict=True))))
