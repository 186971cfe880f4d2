"""Windows and past seconds, as differences between a series' totals and its checkpoints."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from operator import itemgetter

from forkmeter._segment.layout1 import layout
from forkmeter._segment.layout1.layout import FIELDS, SECONDS, SECONDS_AT, TOTAL_BITS
from forkmeter._segment.layout1.series import LiveSeries

SECOND = 10**9
# As far back as the long ring goes, less the position that the next second will take.
PAST_SECONDS = SECONDS - 2

_MASK = 2**TOTAL_BITS - 1
# Only damage gives more, which history's 64-bit sums could not hold.
_SETTLED_MASK = 2**56 - 1
# A retry needs a new half second to begin during one series' read.
_TRIES = 4
_FINISHED = 2


@lru_cache(maxsize=16)
def _places(ring_at: int, positions: int, newest: int, count: int) -> list[tuple[int, int]]:
    """For each time bucket, newest first, its checkpoint's first word in the series and the stamp it would have."""
    return [
        (
            ring_at // layout.U64.size + bucket % positions * FIELDS,
            layout.LAPS | bucket // positions % layout.LAPS,
        )
        for bucket in range(newest, newest - count, -1)
    ]


def _words(series: LiveSeries) -> memoryview:
    return memoryview(series.look())[: layout.STRIPES_AT].cast("Q")


@lru_cache(maxsize=16)
def _laps(ring_at: int, positions: int, newest: int, count: int) -> list[tuple[int, int, int]]:
    """The same checkpoints by lap: its first word, the end of its last, and the least word with its stamp."""
    laps = (list(lap) for _, lap in groupby(_places(ring_at, positions, newest, count), itemgetter(1)))
    return [(lap[-1][0], lap[0][0] + FIELDS, lap[0][1] << TOTAL_BITS) for lap in laps]


def _window(words: memoryview, laps: list[tuple[int, int, int]], totals: list[int]) -> list[int]:
    """The largest differences, not the oldest: a stopped writer can fill in an old checkpoint late."""
    window = [0] * FIELDS
    for start, end, least in laps:
        lap = words[start:end].tolist()
        for field, total in enumerate(totals):
            if not total:
                continue
            # Farthest back is the first word above the total's low bits, if those have wrapped, or else the least.
            column = sorted(lap[field::FIELDS])
            at = bisect_right(column, least | total & _MASK)
            if at == len(column) or column[at] > least | _MASK:
                at = bisect_left(column, least)
            if at < len(column) and column[at] <= least | _MASK:
                window[field] = max(window[field], (total - column[at]) & _MASK)
    return window


def windows(series: LiveSeries, now: int) -> tuple[int, list[int], list[int]]:
    """The time, which moves on if a writer has overtaken it, and the second and the minute that end then."""
    second = minute = [0] * FIELDS
    for _ in range(_TRIES):
        half = now // (SECOND // 2)
        if series.head() // 2 <= half // 2 - 60:
            break
        # Checkpoints first: totals read afterwards cannot be smaller.
        words, totals = _words(series), series.totals().fields()
        second = _window(words, _laps(layout.HALVES_AT, layout.HALVES, half, 2), totals)
        minute = _window(words, _laps(SECONDS_AT, SECONDS, half // 2, 60), totals)
        if series.head() <= half:
            break
        now = series.file.now()
    return now, second, minute


def settled(series: LiveSeries, present: int) -> tuple[list[int], int]:
    """The totals when the present second began, in full, and the calls that have finished since."""
    # Read before the checkpoints, totals hold nothing of a second that has none; read after, all of one that has.
    totals, words, after = series.totals().fields(), _words(series), series.totals().fields()
    calls_since = 0
    for at, stamp in _places(SECONDS_AT, SECONDS, present + _TRIES, _TRIES + 1):
        # A checkpoint's first word is written first.
        for field, word in enumerate(words[at : at + FIELDS] if words[at] >> TOTAL_BITS == stamp else ()):
            if word >> TOTAL_BITS == stamp:
                since = (after[field] - word) & _MASK
                totals[field] = after[field] - since
                calls_since = since if field == _FINISHED else calls_since
    return [total & _SETTLED_MASK for total in totals], calls_since


def past(series: LiveSeries, present: int, totals: list[int], count: int) -> Iterator[tuple[int, list[int]]]:
    """Of that many seconds before the present one, those with any event, newest first. `totals` are the settled."""
    words, later = _words(series), totals.copy()
    for age, (at, stamp) in enumerate(_places(SECONDS_AT, SECONDS, present - 1, count), 1):
        if words[at] >> TOTAL_BITS != stamp:
            continue
        amounts = [0] * FIELDS
        for field, word in enumerate(words[at : at + FIELDS]):
            # A stopped writer can fill in an old checkpoint late, with totals ahead of a newer one's.
            if (amount := (later[field] - word) & _MASK) <= _MASK // 2 and word >> TOTAL_BITS == stamp:
                amounts[field], later[field] = amount, word
        if any(amounts):
            yield present - age, amounts
