"""Families as ExportMetricsServiceRequests, and what the answers say. The numbers are those of opentelemetry.proto."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.metadata import version
from itertools import groupby

from forkmeter._formats.family import SUFFIXES, Block, Family
from forkmeter_exporter._scrape.messages import arguments_for, field, fields_in

_CUMULATIVE = field(2, 2)
# For each kind, the field that has the points, and what goes beside them.
_DATA = {"counter": (7, _CUMULATIVE + field(3, 1)), "histogram": (10, _CUMULATIVE), "summary": (11, b"")}
_GAUGE = 5, b""
_UNITS = {"seconds": "s", "bytes": "By"}
_SCOPE = field(1, field(1, "forkmeter") + field(2, version("forkmeter")))

_Piece = tuple[Family, bytes]


def _metric(family: Family, points: bytes) -> bytes:
    name, (number, beside) = family.name + SUFFIXES.get(family.kind, ""), _DATA.get(family.kind, _GAUGE)
    unit = _UNITS.get(family.name.rpartition("_")[2], family.unit)
    return field(2, field(1, name) + field(2, family.help) + field(3, unit) + field(number, points + beside))


def _request(attributes: Mapping[str, str], pieces: Iterable[_Piece]) -> bytes:
    resource = b"".join(
        field(1, field(1, key) + field(2, field(1, value))) for key, value in attributes.items()
    )
    metrics = b"".join(
        _metric(family, b"".join(points for _, points in same))
        for family, same in groupby(pieces, lambda each: each[0])
    )
    return field(1, field(1, resource) + field(2, _SCOPE + metrics))


def requests_for(
    families: Iterable[Family], attributes: Mapping[str, str], now_ns: int, size: int
) -> Iterator[bytes]:
    """Each has about `size` bytes at most, and one app as its resource."""
    by_app: defaultdict[object, list[tuple[Family, Block]]] = defaultdict(list)
    for family in families:
        for block in family.blocks:
            by_app[block.labels.get("application", "forkmeter")].append((family, block))
    for app, blocks in by_app.items():
        resource, pieces, so_far = {"service.name": str(app), **attributes}, list[_Piece](), 0
        for family, block in blocks:
            for points in block.pieces(block.table.otlp, *arguments_for(family, block, block.labels), now_ns):
                if pieces and so_far + len(points) > size:
                    yield _request(resource, pieces)
                    pieces, so_far = [], 0
                pieces.append((family, points))
                so_far += len(points)
        if pieces:
            yield _request(resource, pieces)


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else ""


def partial_success(body: bytes) -> tuple[int, str]:
    """How many points an ExportMetricsServiceResponse rejects, and its message."""
    with suppress(ValueError):
        if isinstance(partial := dict(fields_in(body)).get(1), bytes):
            fields = dict(fields_in(partial))
            rejected = fields.get(1, 0)
            return rejected if isinstance(rejected, int) and rejected < 2**63 else 0, _text(fields.get(2))
    return 0, ""


def status_message(body: bytes) -> str:
    """Of a google.rpc.Status."""
    with suppress(ValueError):
        return _text(dict(fields_in(body)).get(2))
    return ""
