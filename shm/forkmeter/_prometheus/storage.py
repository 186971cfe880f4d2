"""How an app's own metrics are stored, and how the processes' values add up to samples.

A family is known by its whole definition, so a redeploy that changes one starts a new family. Its labels
are stored in the order of their names, so that the order in which the app lists them makes no difference.
Definitions, label values and texts are JSON. This module does not import prometheus_client.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any, NamedTuple

from forkmeter import _native
from forkmeter._log import warn_once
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
_Texts = dict[int, bytes]  # by variant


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


class Exemplar(NamedTuple):
    labels: Labels
    value: float
    timestamp: float


class Sample(NamedTuple):
    suffix: str
    labels: Labels
    value: float
    exemplar: Exemplar | None = None


class Family(NamedTuple):
    definition: Definition
    help: str
    declared: int  # larger for a family that was declared later
    samples: list[Sample]
    is_in_default_registry: bool = False
    standing: tuple[bool, bool, int] = (False, False, 0)  # of the deployments that have it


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


def _labels(value: Any) -> Labels:
    return {text_of(name): text_of(text) for name, text in dict(value).items()}


def read_definition(descriptor: bytes) -> Definition | None:
    """`None` if it is another release's, or damaged."""
    with suppress(*DAMAGE):
        version, name, kind, unit, label_names, mode, parts = json.loads(descriptor)
        if version == VERSION and kind in _SAMPLERS:
            return Definition(
                text_of(name), kind, text_of(unit), _strings(label_names), text_of(mode), _strings(parts)
            )
    return None


def labels_of(definition: Definition, key: bytes) -> Labels:
    """Raises one of `DAMAGE` if the key does not fit."""
    stored = dict(zip(sorted(definition.label_names), _strings(json.loads(key)), strict=True))
    return {name: stored[name] for name in definition.label_names}


def in_name_order(descriptor: bytes, rows: list[SampleRow]) -> tuple[bytes, list[SampleRow]]:
    """A family of the first release, which stored labels in the app's order, as it is stored now."""
    if not (definition := read_definition(descriptor)) or definition.encode() == descriptor:
        return descriptor, rows
    changed: list[SampleRow] = []
    for key, *rest in rows:
        with suppress(*DAMAGE):
            key = key and definition.key_of(_strings(json.loads(key)))
        changed.append((key, *rest))  # type: ignore[arg-type]
    return definition.encode(), changed


def read_family(descriptor: bytes, rows: Sequence[SampleRow]) -> Family | None:
    definition = read_definition(descriptor)
    return fold(definition, rows) if definition else None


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
    return *second[:4], tuple(_cells([first, second])), b"", min(first[6], second[6]), first[7] + second[7]


def added_up(rows: Iterable[SampleRow], *, are_totals: bool) -> Iterable[SampleRow]:
    """One row for each label set and variant: the sum of totals, or else the last."""
    sums: dict[tuple[bytes, int], SampleRow] = {}
    for row in rows:
        if (earlier := sums.get(row[:2])) and len(earlier[4]) == len(row[4]) > 0 and are_totals:
            row = sum_of(earlier, row)
        sums[row[:2]] = row
    return sums.values()


def fold(definition: Definition, rows: Sequence[SampleRow]) -> Family:
    by_key: defaultdict[bytes, list[SampleRow]] = defaultdict(list)
    texts: defaultdict[bytes, _Texts] = defaultdict(dict)
    help, declared = "", 0
    for row in sorted(rows, key=lambda row: row[2]):
        key, variant, tag, _, values, text, *_ = row
        if variant == HELP:
            help, declared = text.decode(errors="replace"), tag
            continue
        if not values:
            texts[key][variant] = text
        if variant < IN_DEFAULT_REGISTRY:
            by_key[key].append(row)

    samples, sampler = [], _SAMPLERS[definition.kind]
    for key, same in by_key.items():
        try:
            labels = labels_of(definition, key)
            samples += [
                sample._replace(labels=merged(labels, sample.labels))
                for sample in sampler(definition, same, texts[key])
            ]
        except DAMAGE:
            warn_once(
                f"a label set of {definition.name!r} is damaged and left out; `forkmeter reset` mends it"
            )
    return Family(definition, help, declared, samples, IN_DEFAULT_REGISTRY in texts[b""])


def merged(theirs: Labels, ours: Labels) -> Labels:
    """As Prometheus does, keep a user's label whose name we need under `exported_` and that name."""
    labels = dict(theirs)
    for name in ours.keys() & theirs.keys():
        renamed = f"exported_{name}"
        while renamed in labels:
            renamed = f"exported_{renamed}"
        labels[renamed] = labels.pop(name)
    return labels | ours


def _sum(numbers: Iterable[float]) -> float:
    first, *rest = numbers
    return sum(rest, first)  # starting from 0 would lose the sign of -0.0


def _cells(rows: Sequence[SampleRow]) -> list[float]:
    return list(map(_sum, zip(*(row[4] for row in rows), strict=True)))


def _exemplar(texts: _Texts, number: int) -> Exemplar | None:
    stored = (text := texts.get(_native.FIRST_EXEMPLAR + number)) and json.loads(text)
    return Exemplar(_labels(stored[0]), float(stored[1]), float(stored[2])) if stored else None


def _counter(definition: Definition, rows: Sequence[SampleRow], texts: _Texts) -> Iterator[Sample]:
    yield Sample("_total", {}, _cells(rows)[0], _exemplar(texts, 0))


def _summary(definition: Definition, rows: Sequence[SampleRow], texts: _Texts) -> Iterator[Sample]:
    total, count = _cells(rows)
    yield from (Sample("_count", {}, count), Sample("_sum", {}, total))


def _histogram(definition: Definition, rows: Sequence[SampleRow], texts: _Texts) -> Iterator[Sample]:
    (total, *buckets), count = _cells(rows), 0.0
    for number, (bound, bucket) in enumerate(zip(definition.parts, buckets, strict=True), 1):
        count += bucket
        yield Sample("_bucket", {"le": bound}, count, _exemplar(texts, number))
    yield from (Sample("_count", {}, count), Sample("_sum", {}, total))


def _gauge(definition: Definition, rows: Sequence[SampleRow], texts: _Texts) -> Iterator[Sample]:
    mode = definition.mode.removeprefix("live")
    lanes = [(lane, cells) for _, lane, _, is_alive, cells, *_ in rows if is_alive or mode == definition.mode]
    if mode == "all":
        yield from (
            Sample("", {LANE: str(lane)}, cells[_native.GAUGE_SHOWN]) for lane, cells in dict(lanes).items()
        )
    elif lanes and mode == "mostrecent":
        yield Sample(
            "",
            {},
            max((cells for _, cells in lanes), key=lambda cells: cells[_native.GAUGE_MARK])[
                _native.GAUGE_SHOWN
            ],
        )
    elif lanes:
        combine: Any = {"sum": _sum, "min": min, "max": max}[mode]
        yield Sample("", {}, combine(cells[_native.GAUGE_SHOWN] for _, cells in lanes))


def _unknown(definition: Definition, rows: Sequence[SampleRow], texts: _Texts) -> Iterator[Sample]:
    yield Sample("", {}, _cells(rows)[0])


def _info(definition: Definition, rows: Sequence[SampleRow], texts: _Texts) -> Iterator[Sample]:
    yield Sample("_info", _labels(json.loads(texts.get(0, b"{}"))), 1.0)


def _enum(definition: Definition, rows: Sequence[SampleRow], texts: _Texts) -> Iterator[Sample]:
    chosen = rows[-1][4][0]
    for number, state in enumerate(definition.parts):
        yield Sample("", {definition.name: state}, float(number == chosen))


_SAMPLERS = {
    "counter": _counter,
    "summary": _summary,
    "histogram": _histogram,
    "gauge": _gauge,
    "info": _info,
    "stateset": _enum,
    "unknown": _unknown,
}


def totals_of(definition: Definition, rows: Sequence[SampleRow]) -> dict[str, Sequence[float]]:
    """The cells of one label set over all processes: by lane if those are kept apart, and else under ""."""
    if definition.mode:
        return {each.labels.get(LANE, ""): (each.value,) for each in _gauge(definition, rows, {})}
    return {"": rows[-1][4] if definition.is_state else _cells(rows)}
