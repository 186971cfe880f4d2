"""Write families in Prometheus's text format or in OpenMetrics.

prometheus_client's encoder builds and sorts a dict for every line, which would be most of
a scrape. For forkmeter's own families, this one fills a template per row.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.metrics_core import Metric
from prometheus_client.openmetrics import exposition as openmetrics
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString
from werkzeug.http import parse_accept_header, parse_options_header

from forkmeter._log import warn_once
from forkmeter_collector._snapshot import Snapshot
from forkmeter_exporter._custom import custom_metrics
from forkmeter_exporter._families import OWN_NAMES, Family, Histograms, Labels, Scalars

TEXT = "text/plain; version=0.0.4; charset=utf-8"
OPENMETRICS = "application/openmetrics-text; version=1.0.0; charset=utf-8"

_END = b"# EOF\n"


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


class _Escaped(dict[str, str]):
    def __missing__(self, value: str) -> str:
        self[value] = escaped = value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
        return escaped


def _label_template(labels: Labels) -> str:
    return ",".join(f'{label}="%s"' for label in labels)


def _scalar_lines(family: Scalars, sample_name: str, escaped: _Escaped) -> list[str]:
    labels = f"{{{_label_template(family.labels)}}}" if family.labels else ""
    template, escape = f"{sample_name}{labels} %s\n", escaped.__getitem__
    return [template % (*map(escape, key), value) for key, value in family.rows.items()]


@lru_cache(maxsize=256)
def _histogram_template(name: str, bounds: tuple[float, ...]) -> str:
    """Takes a row's numbers, and leaves a NUL where its labels go."""
    buckets = "".join(f'{name}_bucket{{\0,le="{bound}"}} %d\n' for bound in bound_labels(bounds))
    return f"{buckets}{name}_count{{\0}} %d\n{name}_sum{{\0}} %r\n"


def _histogram_lines(family: Histograms, escaped: _Escaped) -> list[str]:
    labels, escape = _label_template(family.labels), escaped.__getitem__
    return [
        (_histogram_template(family.name, bounds) % (*buckets, buckets[-1], total)).replace(
            "\0", labels % tuple(map(escape, key))
        )
        for key, (bounds, buckets, total) in family.rows.items()
    ]


class _Listed(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics


def _encode_custom(metrics: list[Metric], content_type: str) -> bytes:
    """By prometheus_client's own encoder, which knows exemplars, every type, and names that need escaping."""
    generate: Any = openmetrics.generate_latest if content_type == OPENMETRICS else generate_latest
    pieces = []
    for metric in metrics:
        try:
            pieces.append(generate(_Listed([metric])).removesuffix(_END))
        except ValueError as error:
            warn_once(f"cannot serve {metric.name!r}: {error.args[0]}")
    return b"".join(pieces)


def encode(families: Iterable[Family], snapshots: Sequence[Snapshot], content_type: str) -> bytes:
    """The families, and then the snapshots' own metrics."""
    lines: list[str] = []
    escaped = _Escaped()
    for family in families:
        kind = "histogram" if isinstance(family, Histograms) else family.kind
        sample_name = f"{family.name}_total" if kind == "counter" else family.name
        name = family.name if content_type == OPENMETRICS else sample_name
        lines.append(f"# HELP {name} {family.help}\n# TYPE {name} {kind}\n")
        if isinstance(family, Histograms):
            lines += _histogram_lines(family, escaped)
        else:
            lines += _scalar_lines(family, sample_name, escaped)
    custom = _encode_custom(custom_metrics(snapshots, OWN_NAMES), content_type)
    return b"".join(["".join(lines).encode(), custom, _END if content_type == OPENMETRICS else b""])
