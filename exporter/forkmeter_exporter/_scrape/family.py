"""A metric and its rows.

Rows are keyed by their labels as a scrape spells them. A series then has its names escaped
once for all the families that it adds to, and writing a row is one substitution.
"""

import re
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, NamedTuple

Labels = tuple[str, ...]

_VALUE = re.compile(r'="((?:[^"\\]|\\.)*)"')
_ESCAPE = re.compile(r"\\(.)")


def escape(value: str) -> bytes:
    return value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n").encode()


@cache
def _template(names: Labels) -> bytes:
    """Makes a row's key from its escaped values."""
    return ",".join(f'{name}="%b"' for name in names).encode()


def values_of(key: bytes) -> list[str]:
    return [
        _ESCAPE.sub(lambda found: "\n" if found[1] == "n" else found[1], value)
        for value in _VALUE.findall(key.decode())
    ]


@dataclass
class Scalars:
    """A counter or a gauge. A counter's name is given without `_total`."""

    name: str
    kind: Literal["counter", "gauge"]
    help: str
    labels: Labels
    rows: dict[bytes, float] = field(default_factory=dict)

    def _key(self, values: Labels) -> bytes:
        return _template(self.labels) % tuple(map(escape, values))

    def __getitem__(self, values: Labels) -> float:
        return self.rows.get(self._key(values), 0)

    def __setitem__(self, values: Labels, amount: float) -> None:
        self.rows[self._key(values)] = amount


class Distribution(NamedTuple):
    bounds: tuple[float, ...]
    buckets: tuple[int, ...]  # cumulative, and one more than the bounds
    sum: float


@dataclass
class Histograms:
    name: str
    help: str
    labels: Labels
    rows: dict[bytes, Distribution] = field(default_factory=dict)


Family = Scalars | Histograms
