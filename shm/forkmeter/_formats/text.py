"""Prometheus's text format and OpenMetrics. An app's own metrics come out as prometheus_client writes them."""

from collections.abc import Iterator, Mapping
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


def _samples(kind: str, block: Block, dialect: Dialect) -> Iterator[tuple[str, str, int, bool, bool]]:
    """For each line of a row: its suffix, its `le`, and the last three fields of `struct line`."""
    if kind == "summary":
        yield from (("_count", "", 1, False, False), ("_sum", "", 0, False, False))
    elif kind != "histogram":
        yield SUFFIXES.get(kind, ""), "", block.column, False, dialect.is_openmetrics and kind == "counter"
    else:
        yield from (
            ("_bucket", bound, at, True, dialect.is_openmetrics) for at, bound in enumerate(block.bounds)
        )
        # OpenMetrics takes a sum for a counter, and allows no count without one.
        if not (dialect.is_openmetrics and block.bounds[0].startswith("-") and float(block.bounds[0])):
            yield from (("_count", "", len(block.bounds) - 1, True, False), ("_sum", "", 0, False, False))


def lines(family: Family, block: Block, dialect: Dialect) -> Iterator[bytes]:
    if not len(block.table):
        return
    labels = dict(block.labels) if dialect.allows_utf8 else names.plain_labels(block.labels)
    after = {}
    if family.is_an_apps:
        labels = dict(sorted(labels.items()))
        after = {name: labels.pop(name) for name in list(labels) if block.bounds and name > "le"}
    specs = []
    for suffix, bound, *numbers in _samples(family.kind, block, dialect):
        name = _spelt(family.name + suffix, names.plain_metric(family.name + suffix), dialect)
        middle = f'{"," * bool(labels)}le="{_escaped(bound)}"' * bool(bound) + "," * bool(
            after and (labels or bound)
        )
        has_labels = bool(labels or bound or after)
        if name.startswith('"'):
            head, tail = "{" + name + "," * has_labels, "} "
        else:
            head, tail = (name + "{", "} ") if has_labels else (name, " ")
        specs.append((head.encode(), middle.encode(), tail.encode(), *numbers))
    pieces = _label_pieces(labels, dialect), _label_pieces(after, dialect)
    yield from block.pieces(block.table.text, *pieces, tuple(specs), block.divisor, family.is_an_apps)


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
