"""Prometheus's protobuf format: a MetricFamily after its length. `tables/protobuf.c` writes the rows."""

from collections.abc import Iterator

from forkmeter._formats import names
from forkmeter._formats.family import SUFFIXES, Family
from forkmeter_exporter._scrape.messages import arguments_for, field, kind_of, varint

_MOST_KEPT = 8 * 2**20  # a larger family is written twice, the first time for its length


def _rows(family: Family, allows_utf8: bool) -> Iterator[bytes]:
    for block in family.blocks:
        labels = block.labels if allows_utf8 else names.plain_labels(block.labels)
        yield from block.pieces(block.table.protobuf, *arguments_for(family, block, labels))


def encode(family: Family, allows_utf8: bool) -> Iterator[bytes]:
    size, kept = 0, []
    for piece in _rows(family, allows_utf8):
        if (size := size + len(piece)) <= _MOST_KEPT:
            kept.append(piece)
    if size:
        name = family.name + SUFFIXES.get(family.kind, "")
        head = field(1, name if allows_utf8 else names.plain_metric(name))
        head += field(2, family.help) + field(3, kind_of(family))
        yield varint(len(head) + size) + head
        yield from kept if size <= _MOST_KEPT else _rows(family, allows_utf8)
