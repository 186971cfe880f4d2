"""The app's own metrics, whose memory is used again once they are removed.

A sample gets its tag when it is whole, and then a position. A text is replaced by publishing the new one,
raising `texts_moved`, and removing the old one.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import starmap

from forkmeter._prometheus import storage
from forkmeter._segment.interface import SampleRow
from forkmeter._segment.layout1 import lanes, layout
from forkmeter._segment.layout1.file import PIECE, File
from forkmeter._segment.layout1.layout import SAMPLE, SMALLEST_SAMPLE
from forkmeter._segment.layout1.records import Records

# Only a text that moves during every one of them is missed.
_SCANS = 8
_LARGEST = SMALLEST_SAMPLE << (layout.SAMPLE_SIZES - 1)

_Copy = tuple[int, bytes, int, int, int, tuple[float, ...], bytes]  # a family, and a row with its owner


def _copies(file: File, offsets: Iterable[int]) -> Iterator[tuple[int, _Copy]]:
    """The samples that kept their tags while they were copied."""
    start = -PIECE
    for offset in sorted(offset for offset in offsets if file.has(offset, SMALLEST_SAMPLE)):
        if offset - start > PIECE - _LARGEST:
            # A gauge's new owner sets the values before its name, so a dead one's are never taken for live.
            start, before = offset, file.piece(offset)
            shapes, bodies, after = (file.read(start, len(before)) for _ in range(3))
        at = offset - start
        tag, owner, family, variant, cells, labels, text, size = SAMPLE.unpack_from(shapes, at)
        labels_at = at + SAMPLE.size + cells * layout.CELL_BYTES
        text_at = labels_at + labels
        if (
            tag
            and before[at : at + 8] == shapes[at : at + 8] == after[at : at + 8]
            and size < layout.SAMPLE_SIZES
            and text_at + text <= at + (SMALLEST_SAMPLE << size) <= len(bodies)
        ):
            values = tuple(memoryview(bodies)[at + SAMPLE.size : labels_at].cast("d")[::2].tolist())
            body = bodies[labels_at:text_at], variant, tag, owner, values, bodies[text_at : text_at + text]
            yield offset, (family, *body)


def _scan(file: File, table: int) -> Iterable[_Copy]:
    found: dict[int, _Copy] = {}
    with_values: set[int] = set()
    for scan in range(_SCANS):
        moved = file.u32(table + layout.TEXTS_MOVED_AT)
        offsets = set(file.offsets(table + layout.POSITIONS_AT))
        # Only texts are read again. Their newest copy counts, whereas values are added up.
        with_values &= offsets
        copies = dict(_copies(file, offsets - with_values))
        # The positions again, or a copy could be of a draft that has taken over the memory since.
        published = file.offsets(table + layout.POSITIONS_AT)
        for offset in published:
            if copy := copies.get(offset):
                *_, tag, _, values, _ = copy
                if values:
                    with_values.add(offset)
                if not (scan and values):
                    found[tag] = copy
        if file.u32(table + layout.TEXTS_MOVED_AT) == moved and offsets.issubset(published):
            break
    return found.values()


def read(file: File, wanted: bytes | None) -> dict[bytes, list[SampleRow]]:
    table = file.u32(layout.SAMPLE_TABLE_AT)
    has_table = file.has(table, layout.POSITIONS_AT + file.geometry.index_size * layout.U32.size)
    descriptor_of = cache(lambda family: Records(file).get(family, layout.FAMILY)[1])
    is_alive = cache(lambda owner: bool(owner) and lanes.owner_is_alive(file, owner))
    stored_as = cache(lambda descriptor: storage.in_name_order(descriptor, [])[0])
    found: dict[bytes, list[SampleRow]] = {}
    for family, labels, variant, tag, owner, values, text in _scan(file, table) if has_table else ():
        if wanted in (None, stored_as(descriptor := descriptor_of(family))):
            found.setdefault(descriptor, []).append(
                (labels, variant, tag, is_alive(owner), values, text, 0, b"")
            )
    file.check_header()
    families: dict[bytes, list[SampleRow]] = {}
    for descriptor, rows in starmap(storage.in_name_order, found.items()):
        families.setdefault(descriptor, []).extend(rows)
    return families
