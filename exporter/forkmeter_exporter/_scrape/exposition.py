"""Write families in Prometheus's text format or in OpenMetrics.

prometheus_client's encoder builds and sorts a dict for every line, which would be most of
a scrape. For forkmeter's own families, this one joins columns.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice, repeat
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.metrics_core import Metric
from prometheus_client.openmetrics import exposition as openmetrics
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString
from werkzeug.http import parse_accept_header, parse_options_header

from forkmeter_collector._errors import warn_once
from forkmeter_collector._values import Snapshot
from forkmeter_exporter._scrape.custom import custom_metrics
from forkmeter_exporter._scrape.family import Family, Labels, Rows
from forkmeter_exporter._scrape.metrics import OWN_NAMES

TEXT = "text/plain; version=0.0.4; charset=utf-8"
OPENMETRICS = "application/openmetrics-text; version=1.0.0; charset=utf-8"

_END = b"# EOF\n"
# Few enough that a piece is compressed while it is still in the cache.
_LINES_AT_ONCE, _HISTOGRAMS_AT_ONCE = 512, 64


def negotiate(accept: str | None) -> str:
    """The content type that the client likes best, of the two."""
    for offer, quality in sorted(parse_accept_header(accept), key=lambda offer: -offer[1]):
        media_type, options = parse_options_header(offer)
        if (
            quality
            and media_type == "application/openmetrics-text"
            and options.get("version", "1.0.0") == "1.0.0"
        ):
            return OPENMETRICS
        if quality and media_type == "text/plain":
            break
    return TEXT


def bound_labels(bounds: Iterable[float]) -> list[str]:
    return [*map(floatToGoString, bounds), "+Inf"]


def _escaped(values: Sequence[str]) -> Sequence[str]:
    """Few columns have anything to escape, and one look at the whole column tells."""
    whole = "".join(values)
    if "\\" not in whole and '"' not in whole and "\n" not in whole:
        return values
    return [value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n") for value in values]


def _label_pieces(names: Labels, rows: Rows) -> Iterator[Iterable[str]]:
    """Columns which, read across, spell each row's labels but for the closing quote."""
    for at, (name, values) in enumerate(zip(names, rows.labels, strict=True)):
        yield repeat(f'",{name}="' if at else f'{name}="')
        yield _escaped(values)


def _scalar_lines(sample_name: str, names: Labels, rows: Rows) -> Iterator[bytes]:
    start, end = (f"{sample_name}{{", '"} ') if names else (sample_name, " ")
    columns = repeat(start), *_label_pieces(names, rows), repeat(end), map(repr, rows.values), repeat("\n")
    lines = map("".join, zip(*columns, strict=False))
    while piece := "".join(islice(lines, _LINES_AT_ONCE)):
        yield piece.encode()


@lru_cache(maxsize=256)
def _histogram_template(name: str, bounds: tuple[float, ...]) -> bytes:
    """Takes a row's numbers, and leaves a NUL where its labels go."""
    buckets = "".join(f'{name}_bucket{{\0,le="{bound}"}} %d\n' for bound in bound_labels(bounds))
    return f"{buckets}{name}_count{{\0}} %d\n{name}_sum{{\0}} %r\n".encode()


def _histogram_lines(name: str, names: Labels, rows: Rows) -> Iterator[bytes]:
    template = _histogram_template(name, rows.bounds)
    spelt = map("".join, zip(*_label_pieces(names, rows), repeat('"')))
    histograms = (
        (template % (*buckets, buckets[-1], total)).replace(b"\0", labels.encode())
        for labels, buckets, total in zip(spelt, rows.buckets, rows.values, strict=True)
    )
    while piece := b"".join(islice(histograms, _HISTOGRAMS_AT_ONCE)):
        yield piece


class _Listed(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics


def _encode_custom(metrics: list[Metric], content_type: str) -> Iterator[bytes]:
    """By prometheus_client's own encoder, which knows exemplars, every type, and names that need escaping."""
    generate: Any = openmetrics.generate_latest if content_type == OPENMETRICS else generate_latest
    for metric in metrics:
        try:
            yield generate(_Listed([metric])).removesuffix(_END)
        except ValueError as error:
            warn_once(f"cannot serve {metric.name!r}: {error.args[0]}")


def encode(families: Iterable[Family], snapshots: Sequence[Snapshot], content_type: str) -> Iterator[bytes]:
    """The families, and then the snapshots' own metrics, piece by piece."""
    for family in families:
        sample_name = f"{family.name}_total" if family.kind == "counter" else family.name
        name = family.name if content_type == OPENMETRICS else sample_name
        yield f"# HELP {name} {family.help}\n# TYPE {name} {family.kind}\n".encode()
        lines = _histogram_lines if family.kind == "histogram" else _scalar_lines
        for rows in family.blocks:
            yield from lines(sample_name, family.labels, rows)
    yield from _encode_custom(custom_metrics(snapshots, OWN_NAMES), content_type)
    if content_type == OPENMETRICS:
        yield _END
