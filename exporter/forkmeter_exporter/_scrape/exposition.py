"""Write families in Prometheus's text format or in OpenMetrics.

prometheus_client's encoder builds and sorts a dict for every line, which would be most of
a scrape. For forkmeter's own families, this one fills a template per row.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.metrics_core import Metric
from prometheus_client.openmetrics import exposition as openmetrics
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString
from werkzeug.http import parse_accept_header, parse_options_header

from forkmeter._log import warn_once
from forkmeter_collector._snapshot import Snapshot
from forkmeter_exporter._scrape.custom import custom_metrics
from forkmeter_exporter._scrape.family import Family, Histograms, Scalars
from forkmeter_exporter._scrape.metrics import OWN_NAMES

TEXT = "text/plain; version=0.0.4; charset=utf-8"
OPENMETRICS = "application/openmetrics-text; version=1.0.0; charset=utf-8"

_END = b"# EOF\n"
_ROWS_AT_ONCE = 64  # few enough that a piece is compressed while it is still in the cache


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


def _scalar_rows(family: Scalars, sample_name: str) -> Iterator[bytes]:
    line = sample_name.encode() + (b"{%b} %r\n" if family.labels else b"%b %r\n")
    return map(line.__mod__, family.rows.items())


@lru_cache(maxsize=256)
def _histogram_template(name: str, bounds: tuple[float, ...]) -> bytes:
    """Takes a row's numbers, and leaves a NUL where its labels go."""
    buckets = "".join(f'{name}_bucket{{\0,le="{bound}"}} %d\n' for bound in bound_labels(bounds))
    return f"{buckets}{name}_count{{\0}} %d\n{name}_sum{{\0}} %r\n".encode()


def _histogram_rows(family: Histograms) -> Iterator[bytes]:
    last_bounds, template = None, b""
    for key, (bounds, buckets, total) in family.rows.items():
        if bounds is not last_bounds:
            last_bounds, template = bounds, _histogram_template(family.name, bounds)
        yield (template % (*buckets, buckets[-1], total)).replace(b"\0", key)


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
        kind = "histogram" if isinstance(family, Histograms) else family.kind
        sample_name = f"{family.name}_total" if kind == "counter" else family.name
        name = family.name if content_type == OPENMETRICS else sample_name
        yield f"# HELP {name} {family.help}\n# TYPE {name} {kind}\n".encode()
        rows = (
            _histogram_rows(family) if isinstance(family, Histograms) else _scalar_rows(family, sample_name)
        )
        while piece := b"".join(islice(rows, _ROWS_AT_ONCE)):
            yield piece
    yield from _encode_custom(custom_metrics(snapshots, OWN_NAMES), content_type)
    if content_type == OPENMETRICS:
        yield _END
