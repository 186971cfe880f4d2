"""Percentiles of durations, from their fine buckets. Each bucket is 4.4% wide, so its middle is within 2.2%."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from math import ceil

from forkmeter import _native
from forkmeter_collector._tally import SHORTEST_SECONDS
from forkmeter_collector._values import Series

PERCENTS = (50, 95, 99)

Spread = dict[int, int]  # calls, by the number of their fine bucket


def add_series(spread: Spread, series: Series, bounds: tuple[float, ...], sign: int = 1) -> None:
    _native.add_spread(spread, bounds, series.buckets, series.fine, sign)


def _middle(number: int) -> float:
    """In seconds."""
    if number <= _native.ZERO_BUCKET:
        return SHORTEST_SECONDS / 2
    index = number - _native.ZERO_BUCKET - _native.INDEX_SHIFT
    return float(2 ** ((index - 0.5) / 2**_native.SCHEMA))


def percentiles_ms(
    spread: Mapping[int, int], middle: Callable[[int], float] = _middle
) -> Sequence[float | None]:
    """For each of `PERCENTS`, the duration that so many of the calls did not exceed. `None` if there are none."""
    numbers = sorted(number for number, calls in spread.items() if calls > 0)
    if not numbers:
        return (None,) * len(PERCENTS)
    so_far = list(accumulate(map(spread.__getitem__, numbers)))
    places = (bisect_left(so_far, ceil(so_far[-1] * percent / 100)) for percent in PERCENTS)
    return tuple(float(f"{middle(numbers[min(at, len(numbers) - 1)]) * 1000:.4g}") for at in places)
