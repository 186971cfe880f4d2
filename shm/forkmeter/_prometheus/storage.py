"""How an app's own metrics are stored.

A family is known by its whole definition, so a redeploy that changes one starts a new family. Its labels
are stored in the order of their names, so that the order in which the app lists them makes no difference.
Definitions, label values and texts are JSON. This module does not import prometheus_client.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple, TypeVar

from forkmeter import _native
from forkmeter._segment.interface import SampleRow

VERSION = 1
LONGEST_VALUE = 1000  # characters of a label's value

# A sample's variant is its lane for a gauge, and otherwise 0. Texts that go with a sample use these.
BLANK = 1  # of an info that is defined and perhaps not set
HELP = _native.FIRST_EXEMPLAR - 1
IN_DEFAULT_REGISTRY = HELP - 1  # an empty text, of a family that is

LANE = "lane"  # the label that keeps the workers of an `all` gauge apart

# What reading damaged JSON can raise.
DAMAGE = (ValueError, TypeError, KeyError, IndexError, AttributeError, OverflowError, RecursionError)

Labels = dict[str, str]
_T = TypeVar("_T")

_KINDS = ("counter", "summary", "histogram", "gauge", "info", "stateset", "unknown")

GAUGE_SHARING = {
    "all": _native.SHARING_EACH,
    "mostrecent": _native.SHARING_EACH_LATEST,
    "sum": _native.SHARING_EACH_SUM,
    "min": _native.SHARING_EACH_MIN,
    "max": _native.SHARING_EACH_MAX,
}


class Definition(NamedTuple):
    name: str
    kind: str  # as prometheus_client names the types
    unit: str
    label_names: tuple[str, ...]
    mode: str = ""  # a gauge's
    parts: tuple[str, ...] = ()  # a histogram's bounds as `le` labels, an enum's states, or else the owner

    @property
    def owner(self) -> str:
        """The name of the app's metric, which can have further values beside its usual ones."""
        return self.parts[0] if self.kind in ("gauge", "unknown") and self.parts else self.name

    @property
    def has_lanes(self) -> bool:
        return self.mode in ("all", "liveall")

    @property
    def cells(self) -> int:
        return {"gauge": _native.GAUGE_CELLS, "summary": 2, "histogram": 1 + len(self.parts), "info": 0}.get(
            self.kind, 1
        )

    @property
    def is_state(self) -> bool:
        """Whether its values say how things are, and do not add up what has happened."""
        return self.kind in ("gauge", "info", "stateset")

    @property
    def is_lasting(self) -> bool:
        """Whether its samples mean something however long they are idle."""
        return self.is_state or not self.label_names

    def encode(self) -> bytes:
        return to_json([VERSION, *self._replace(label_names=tuple(sorted(self.label_names)))])

    def key_of(self, values: Iterable[object]) -> bytes:
        """Of the label values, given in the order of `label_names`."""
        named = sorted(zip(self.label_names, map(text_of, values), strict=False), key=itemgetter(0))
        return to_json([text for _, text in named])


_ENCODER = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False)


def to_json(value: object) -> bytes:
    return _ENCODER.encode(value).encode(errors="backslashreplace")


def text_of(value: object) -> str:
    """As it is stored and served: valid UTF-8, and cut if long, with a hash of the whole."""
    text = (value if isinstance(value, str) else str(value)).encode(errors="backslashreplace")
    if len(whole := text.decode()) <= LONGEST_VALUE:
        return whole
    return f"{whole[: LONGEST_VALUE - 9]}~{hashlib.blake2b(text, digest_size=4).hexdigest()}"


def _strings(value: object) -> tuple[str, ...]:
    if not isinstance(value, list):
        raise TypeError
    return tuple(map(text_of, value))


def values_in(key: bytes) -> tuple[str, ...]:
    """Raises one of `DAMAGE` if it is no key."""
    return _strings(json.loads(key))


@lru_cache(maxsize=4096)
def read_definition(descriptor: bytes) -> Definition | None:
    """`None` if it is another release's, or damaged."""
    with suppress(*DAMAGE):
        version, name, kind, unit, label_names, mode, parts = json.loads(descriptor)
        if version == VERSION and kind in _KINDS:
            return Definition(
                text_of(name), kind, text_of(unit), _strings(label_names), text_of(mode), _strings(parts)
            )
    return None


def labels_of(definition: Definition, key: bytes) -> Labels:
    """Raises one of `DAMAGE` if the key does not fit."""
    stored = dict(zip(sorted(definition.label_names), values_in(key), strict=True))
    return {name: stored[name] for name in definition.label_names}


def in_name_order(descriptor: bytes, rows: list[SampleRow]) -> tuple[bytes, list[SampleRow]]:
    """A family of the first release, which stored labels in the app's order, as it is stored now."""
    if not (definition := read_definition(descriptor)) or definition.encode() == descriptor:
        return descriptor, rows
    changed: list[SampleRow] = []
    for key, *rest in rows:
        with suppress(*DAMAGE):
            key = key and definition.key_of(values_in(key))
        changed.append((key, *rest))  # type: ignore[arg-type]
    return definition.encode(), changed


def as_earlier(definition: Definition, rows: Iterable[SampleRow], first_lane: int = 0) -> Iterator[SampleRow]:
    """Another segment's rows, changed so that whatever has been set in the present one outranks them."""
    for key, variant, _, is_alive, values, *rest in sorted(rows, key=lambda row: row[2]):
        if definition.mode and values:
            variant += first_lane
        if definition.mode.endswith("mostrecent") and len(values) == _native.GAUGE_CELLS:
            values = (*values[: _native.GAUGE_MARK], values[_native.GAUGE_MARK] / 2**64)
        yield key, variant, 0, is_alive, values, *rest  # type: ignore[misc]


def sum_of(first: SampleRow, second: SampleRow) -> SampleRow:
    """Of two rows of totals. Raises `ValueError` if their cells differ in number."""
    return *second[:4], tuple(cells_of([first, second])), b"", min(first[6], second[6]), first[7] + second[7]


def added_up(rows: Iterable[SampleRow], *, are_totals: bool) -> Iterable[SampleRow]:
    """One row for each label set and variant: the sum of totals, or else the last."""
    sums: dict[tuple[bytes, int], SampleRow] = {}
    for row in rows:
        if (earlier := sums.get(row[:2])) and len(earlier[4]) == len(row[4]) > 0 and are_totals:
            row = sum_of(earlier, row)
        sums[row[:2]] = row
    return sums.values()


def merged(theirs: Mapping[str, _T], ours: Mapping[str, _T]) -> dict[str, _T]:
    """As Prometheus does, keep a user's label whose name we need under `exported_` and that name."""
    labels = dict(theirs)
    for name in ours.keys() & theirs.keys():
        renamed = f"exported_{name}"
        while renamed in labels:
            renamed = f"exported_{renamed}"
        labels[renamed] = labels.pop(name)
    return {**labels, **ours}


def _sum(numbers: Iterable[float]) -> float:
    first, *rest = numbers
    return sum(rest, first)  # starting from 0 would lose the sign of -0.0


def cells_of(rows: Sequence[SampleRow]) -> list[float]:
    return list(map(_sum, zip(*(row[4] for row in rows), strict=True)))
