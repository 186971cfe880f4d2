"""A metric and its rows, in no format yet."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Labels = tuple[str, ...]
Kind = Literal["counter", "gauge", "histogram"]


class Rows(NamedTuple):
    """Some of a family's rows, as columns of one length."""

    labels: Sequence[Sequence[str]]  # a column for each of the family's labels
    values: Sequence[float]  # a histogram's are its sums
    buckets: Sequence[tuple[int, ...]] = ()  # cumulative, and one more than the bounds
    bounds: tuple[float, ...] = ()


@dataclass
class Family:
    name: str  # a counter's is without `_total`
    kind: Kind
    help: str
    labels: Labels
    blocks: list[Rows] = field(default_factory=list)

    def add_rows(self, rows: Iterable[tuple[Any, ...]]) -> None:
        """Each row is its labels' values, and then its own."""
        if columns := list(zip(*rows, strict=True)):
            self.blocks.append(Rows(columns[:-1], columns[-1]))
