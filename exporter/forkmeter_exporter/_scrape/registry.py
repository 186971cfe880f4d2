"""forkmeter's metrics as a collector for a prometheus_client registry."""

from collections.abc import Iterable, Iterator

from prometheus_client import Metric, registry
from prometheus_client.samples import Exemplar

from forkmeter._formats.family import Family, samples_of
from forkmeter_collector._apps import Apps, Survey
from forkmeter_collector._errors import warn_once
from forkmeter_exporter._scrape.metrics import families_of, read_families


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
        for family in read_families(self._apps, with_custom=self._custom):
            try:
                yield _as_metric(family)
            except ValueError as error:  # the app has allowed names that this process does not
                warn_once(f"cannot serve {family.name!r}: {error}")


def _as_metric(family: Family) -> Metric:
    metric = Metric(family.name, family.help, family.kind, family.unit)
    for block in family.blocks:
        for suffix, labels, value, exemplar in samples_of(family.kind, block):
            metric.add_sample(family.name + suffix, labels, value, None, exemplar and Exemplar(*exemplar))
    return metric
