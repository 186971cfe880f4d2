"""Which series have counted something between two snapshots.

Sums of totals cannot tell: they fall when a series retires, and jump when totals are carried over.
So each series is compared with itself.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TypeVar

from forkmeter_collector._values import Series, Snapshot

_T = TypeVar("_T")


def renumbered(
    by_ordinal: Mapping[int, _T], bases: Mapping[int, int], after: Mapping[int, int]
) -> Mapping[int, _T]:
    """From ordinals with the first bases to those with the second. They shift when a second segment comes or goes."""
    if bases == after:
        return by_ordinal
    kept, highest_first = {}, sorted(bases.items(), key=lambda item: -item[1])
    for ordinal, value in by_ordinal.items():
        identity, base = next(item for item in highest_first if item[1] <= ordinal)
        if identity in after:
            kept[ordinal - base + after[identity]] = value
    return kept


def changed(before: Snapshot, after: Snapshot) -> Iterator[tuple[Series, Series | None]]:
    """Each with its earlier row, or with `None` if all that it has is new."""
    earlier = renumbered(
        {series.ordinal: series for series in before.series}, before.ordinal_bases, after.ordinal_bases
    )
    for series in after.series:
        if not series.is_remainder and (old := earlier.get(series.ordinal)) != series:
            yield series, old


def sharing_rows(before: Snapshot, after: Snapshot) -> Snapshot:
    """Equal to `after`, but it has the rows of `before` that are the same, so keeping both takes little memory."""
    earlier = {series.ordinal: series for series in before.series}
    rows = [
        old if (old := earlier.get(series.ordinal, series)) == series else series for series in after.series
    ]
    return replace(after, series=tuple(rows))
