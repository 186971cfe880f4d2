"""A metric and its rows, in no format yet."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from forkmeter._native import Table

Labels = dict[str, str]

# Of the one sample that each row has, in the kinds that have only one.
SUFFIXES = {"counter": "_total", "info": "_info"}


class Block(NamedTuple):
    """Some of a family's rows. A summary's values are its sum and its count."""

    table: Table
    labels: Mapping[str, int | str]  # for each name a column of the table, or the value of all rows
    column: int = 0  # of the values
    divisor: float = 1
    bounds: tuple[str, ...] = ()  # a histogram's `le` labels, with +Inf

    def pieces(self, write: Callable[..., tuple[bytes, int]], *arguments: object) -> Iterator[bytes]:
        """What one of the table's methods of writing makes of all its rows."""
        row = 0
        while row < len(self.table):
            piece, row = write(row, *arguments)
            yield piece


class Family(NamedTuple):
    name: str  # without its suffix
    kind: str  # as prometheus_client names the types
    help: str
    blocks: list[Block]
    labels: tuple[str, ...] = ()  # only forkmeter's own families declare them
    unit: str = ""
    is_an_apps: bool = False

    def add_rows(self, rows: Iterable[tuple[Any, ...]], **fixed: str) -> None:
        """Each row is the values of the labels that are not given, and then its own."""
        columns = {name: at for at, name in enumerate(name for name in self.labels if name not in fixed)}
        table = Table(len(columns))
        for row in rows:
            table.add(row[:-1], row[-1:])
        self.blocks.append(Block(table, {**fixed, **columns}))


class Exemplar(NamedTuple):
    labels: Labels
    value: float
    timestamp: float


class Sample(NamedTuple):
    suffix: str
    labels: Labels
    value: float
    exemplar: Exemplar | None = None


def samples_of(kind: str, block: Block) -> Iterator[Sample]:
    for texts, values, buckets, stored in block.table:
        labels = {name: texts[at] if isinstance(at, int) else at for name, at in block.labels.items()}
        exemplars = {
            bucket: Exemplar(dict(zip(pairs[::2], pairs[1::2], strict=True)), value, time)
            for bucket, pairs, value, time in stored
        }
        value = values[block.column] / block.divisor
        for at, (bound, count) in enumerate(zip(block.bounds, buckets, strict=True)):
            yield Sample("_bucket", labels | {"le": bound}, count, exemplars.get(at))
        if kind in ("histogram", "summary"):
            yield Sample("_count", dict(labels), (buckets or values)[-1])
            yield Sample("_sum", labels, value)
        else:
            yield Sample(SUFFIXES.get(kind, ""), labels, value, exemplars.get(0))
