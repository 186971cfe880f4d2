"""forkmeter's metrics as a collector for a prometheus_client registry."""

from collections.abc import Iterable, Iterator

from prometheus_client import registry
from prometheus_client.metrics_core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from forkmeter_collector._apps import Apps, Survey
from forkmeter_exporter._scrape.custom import custom_metrics
from forkmeter_exporter._scrape.exposition import bound_labels
from forkmeter_exporter._scrape.family import Family
from forkmeter_exporter._scrape.metrics import OWN_NAMES, families_of


class Collector(registry.Collector):
    """Adds all workers' metrics to a registry: `REGISTRY.register(Collector(["shop"]))`.

    With no names, it serves every app that this process can read. `custom` adds the apps'
    `forkmeter.prometheus` metrics, for a registry that they are not registered in themselves.
    """

    def __init__(self, apps: Iterable[str] = (), *, custom: bool = False) -> None:
        self._custom = custom
        self._apps = Apps(apps)

    def describe(self) -> Iterator[Metric]:
        return map(_as_metric, families_of(Survey([], {})))

    def collect(self) -> Iterator[Metric]:
        survey = self._apps.survey()
        yield from map(_as_metric, families_of(survey))
        if self._custom:
            yield from custom_metrics(survey.snapshots, OWN_NAMES)


def _as_metric(family: Family) -> Metric:
    if family.kind == "histogram":
        histogram = HistogramMetricFamily(family.name, family.help, labels=family.labels)
        for rows in family.blocks:
            bounds = bound_labels(rows.bounds)
            for *labels, buckets, total in zip(*rows.labels, rows.buckets, rows.values, strict=True):
                histogram.add_metric(labels, list(zip(bounds, buckets, strict=True)), total)
        return histogram
    kind = CounterMetricFamily if family.kind == "counter" else GaugeMetricFamily
    metric = kind(family.name, family.help, labels=family.labels)
    for rows in family.blocks:
        for *labels, value in zip(*rows.labels, rows.values, strict=True):
            metric.add_metric(labels, value)
    return metric
