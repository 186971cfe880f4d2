"""Prometheus's text format and OpenMetrics. An app's own metrics come out as prometheus_client writes them."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from forkmeter._formats import names
from forkmeter._formats.family import SUFFIXES, Block, Family

END = b"# EOF\n"  # of OpenMetrics

_KINDS_IN_TEXT = {"info": "gauge", "stateset": "gauge", "unknown": "untyped"}


class Dialect(NamedTuple):
    is_openmetrics: bool = False
    allows_utf8: bool = False


def _escaped(text: str) -> str:
    return text.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")


def _spelt(name: str, plain: str, dialect: Dialect) -> str:
    return f'"{_escaped(name)}"' if dialect.allows_utf8 and name != plain else plain


def _label_pieces(labels: Mapping[str, int | str], dialect: Dialect) -> tuple[bytes | int, ...]:
    pieces: list[bytes | int] = []
    text = ""
    for at, (name, source) in enumerate(labels.items()):
        text += f'{"," * bool(at)}{_spelt(name, names.plain_label(name), dialect)}="'
        if isinstance(source, int):
            pieces += text.encode(), source
        text = '"' if isinstance(source, int) else f'{text}{_escaped(source)}"'
    return *pieces, text.encode()


def _samples(
    kind: str, column: int, bounds: tuple[str, ...], dialect: Dialect
) -> Iterator[tuple[str, str, int, bool, bool]]:
    """For each line of a row: its suffix, its `le`, and the last three fields of `struct line`."""
    if kind == "summary":
        yield from (("_count", "", 1, False, False), ("_sum", "", 0, False, False))
    elif kind != "histogram":
        yield SUFFIXES.get(kind, ""), "", column, False, dialect.is_openmetrics and kind == "counter"
    else:
        yield from (("_bucket", bound, at, True, dialect.is_openmetrics) for at, bound in enumerate(bounds))
        # OpenMetrics takes a sum for a counter, and allows no count without one.
        if not (dialect.is_openmetrics and bounds[0].startswith("-") and float(bounds[0])):
            yield from (("_count", "", len(bounds) - 1, True, False), ("_sum", "", 0, False, False))


@lru_cache(maxsize=4096)
def _spelling(
    name: str,
    kind: str,
    is_sorted: bool,
    given: tuple[tuple[str, int | str], ...],
    column: int,
    bounds: tuple[str, ...],
    dialect: Dialect,
) -> tuple[tuple[object, ...], ...]:
    """The labels before `le`, those after it, and the lines."""
    labels, after = dict(given) if dialect.allows_utf8 else names.plain_labels(dict(given)), {}
    if is_sorted:
        labels = dict(sorted(labels.items()))
        after = {label: labels.pop(label) for label in list(labels) if bounds and label > "le"}
    lines = []
    for suffix, bound, *numbers in _samples(kind, column, bounds, dialect):
        spelt = _spelt(name + suffix, names.plain_metric(name + suffix), dialect)
        middle = f'{"," * bool(labels)}le="{_escaped(bound)}"' * bool(bound) + "," * bool(
            after and (labels or bound)
        )
        has_labels = bool(labels or bound or after)
        if spelt.startswith('"'):
            head, tail = "{" + spelt + "," * has_labels, "} "
        else:
            head, tail = (spelt + "{", "} ") if has_labels else (spelt, " ")
        lines.append((head.encode(), middle.encode(), tail.encode(), *numbers))
    return _label_pieces(labels, dialect), _label_pieces(after, dialect), tuple(lines)


def lines(family: Family, block: Block, dialect: Dialect) -> Iterator[bytes]:
    if block.table:
        shape = tuple(block.labels.items()), block.column, block.bounds
        spelling = _spelling(family.name, family.kind, family.is_an_apps, *shape, dialect)
        yield from block.pieces(block.table.text, *spelling, block.divisor, family.is_an_apps)


def encode(family: Family, dialect: Dialect) -> Iterator[bytes]:
    name, kind, help = family.name, family.kind, _escaped(family.help)
    if not dialect.is_openmetrics:
        name, kind = name + SUFFIXES.get(kind, ""), _KINDS_IN_TEXT.get(kind, kind)
        help = family.help.replace("\\", r"\\").replace("\n", r"\n")
    name = _spelt(name, names.plain_metric(name), dialect)
    has_unit = dialect.is_openmetrics and family.unit and name.endswith(f"_{family.unit}")
    yield (
        f"# HELP {name} {help}\n# TYPE {name} {kind}\n" + f"# UNIT {name} {family.unit}\n" * bool(has_unit)
    ).encode()
    for block in family.blocks:
        yield from lines(family, block, dialect)
