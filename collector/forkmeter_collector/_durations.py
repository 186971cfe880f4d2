"""Calls by fine bucket, packed into bytes that are small to keep and quick to add.

Bucket 0 has the calls that found no room for a fine bucket, and 1 those of at most 2 ** -20 seconds. Any other, b,
ends at 2 ** ((b - 321) / 16) seconds. The bytes are LEB128 numbers that walk the buckets from 0: an even one is twice
a bucket's calls, and an odd one, 2n - 1, skips n buckets. Equal counts give equal bytes.

History is also queried where there is no C core, so all that a query uses works without it.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import accumulate
from math import ceil
from typing import NamedTuple

from forkmeter import _native, _switch
from forkmeter_collector._tally import SHORTEST_SECONDS
from forkmeter_collector._values import Series

BUCKETS = 1024
UNKNOWN, SHORTEST = 0, 1

_ONE_SECOND = 321
_MOST = 2**53 - 1
_LONGEST_TOKEN_BITS = 56
# Unknown durations tend to be the unusual ones. A tenth of those above p99 is all that they may be.
_MOST_UNKNOWN = 0.001

Durations = bytes


def middle(bucket: int) -> float:
    """In seconds."""
    return float(2 ** ((bucket - _ONE_SECOND - 0.5) / 16)) if bucket > SHORTEST else SHORTEST_SECONDS / 2


def end_of(bucket: int) -> float:
    """In seconds."""
    return float(2 ** ((bucket - _ONE_SECOND) / 16))


def pack(counts: Mapping[int, int]) -> Durations:
    packed, following = bytearray(), 0
    for bucket in sorted(filter(counts.__getitem__, counts)):
        skip = [2 * (bucket - following) - 1] if bucket > following else []
        for token in (*skip, 2 * min(counts[bucket], _MOST)):
            while token > 0x7F:
                packed.append(token & 0x7F | 0x80)
                token >>= 7
            packed.append(token)
        following = bucket + 1
    return bytes(packed)


def unpack(durations: Durations) -> dict[int, int]:
    counts = {}
    bucket = token = shift = 0
    for byte in durations:
        if bucket >= BUCKETS or shift >= _LONGEST_TOKEN_BITS:
            raise ValueError("the durations are malformed")
        token |= (byte & 0x7F) << shift
        if byte & 0x80:
            shift += 7
            continue
        if token & 1:
            bucket += token >> 1
        elif token:
            counts[bucket] = token >> 1
        bucket += 1
        token = shift = 0
    if shift:
        raise ValueError("the durations are malformed")
    return counts


def add_without_c(parts: Iterable[Durations], /) -> Durations:
    counts = Counter[int]()
    for each in parts:
        counts.update(unpack(each))
    return pack(counts)


add = add_without_c if _switch.WHY_OFF else _native.add_durations
subtract = _native.subtract_durations


def of_series(series: Series) -> Durations:
    return _native.pack_durations(series.fine, series.buckets[-1])


class Percentiles(NamedTuple):
    p50_ms: float | None = None
    p95_ms: float | None = None
    p99_ms: float | None = None
    percentile_calls: int = 0  # how many calls they are of


def percentiles(counts: Mapping[int, int]) -> Percentiles:
    """Each is the middle of a bucket 4.4% wide. There are none if too many of the durations are unknown."""
    known = sorted(bucket for bucket, calls in counts.items() if calls > 0 and bucket != UNKNOWN)
    so_far = list(accumulate(map(counts.__getitem__, known)))
    if not known or counts.get(UNKNOWN, 0) > _MOST_UNKNOWN * so_far[-1]:
        return Percentiles()

    def ms(percent: int) -> float:
        at = min(bisect_left(so_far, ceil(so_far[-1] * percent / 100)), len(known) - 1)
        return float(f"{middle(known[at]) * 1000:.4g}")

    return Percentiles(ms(50), ms(95), ms(99), so_far[-1])
