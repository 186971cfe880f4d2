"""forkmeter's own families, which are stored as the app's own metrics are.

They are told from those by their descriptor, which is `PREFIX` and a name. A family's key is its label values, as a
JSON list, and all processes add to its cells. One whose labels or cells change takes a new name.
"""

import json
from contextlib import suppress

from forkmeter._prometheus.storage import DAMAGE, added_up, text_of
from forkmeter._segment.interface import Readable, SampleRow

PREFIX = b"forkmeter:"

_ABSURD = 1e30

Cells = tuple[float, ...]


def read(segment: Readable, descriptor: bytes, labels: int, cells: int) -> dict[tuple[str, ...], Cells]:
    return totals_in(segment.read_samples(descriptor).get(descriptor, []), labels, cells)


def totals_in(rows: list[SampleRow], labels: int, cells: int) -> dict[tuple[str, ...], Cells]:
    """By label values. A damaged row is left out: one of another shape, or with a cell that is no total."""
    found = {}
    for key, _, _, _, values, *_ in added_up(rows, are_totals=True):
        if (names := labels_in(key, labels)) is not None and are_totals(values, cells):
            found[names] = values
    return found


def labels_in(key: bytes, count: int) -> tuple[str, ...] | None:
    with suppress(*DAMAGE):
        if len(names := tuple(map(text_of, json.loads(key)))) == count:
            return names
    return None


def are_totals(values: Cells, count: int) -> bool:
    return len(values) == count and all(0 <= value < _ABSURD for value in values)
