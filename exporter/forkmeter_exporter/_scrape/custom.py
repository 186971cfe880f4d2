"""Apps' own metrics as prometheus_client families, with every clash of names settled."""

from collections.abc import Iterable, Sequence

from prometheus_client.metrics_core import Metric
from prometheus_client.samples import Exemplar

from forkmeter_collector._custom import Family, merged, own_families
from forkmeter_collector._errors import warn_once
from forkmeter_collector._values import Snapshot

# Every name that a family of each kind takes up, in either text format.
_SUFFIXES = {
    "counter": ("", "_total", "_created"),
    "summary": ("", "_sum", "_count", "_created"),
    "histogram": ("", "_bucket", "_sum", "_count", "_created"),
    "info": ("", "_info"),
}


class _Names:
    def __init__(self, reserved: Iterable[str]) -> None:
        self.metrics: dict[tuple[str, str], Metric] = {}
        self._taken = set(reserved)

    def metric_for(self, family: Family, app: str) -> Metric:
        name, kind, unit, *_ = family.definition
        suffixes = _SUFFIXES.get(kind, ("",))
        while (name, kind) not in self.metrics and any(name + suffix in self._taken for suffix in suffixes):
            name = f"app_{app.replace('-', '_').replace('.', '_')}_{name}"
        if name != family.definition.name:
            warn_once(
                f"app {app}'s {kind} {family.definition.name!r} clashes with another metric; serving it as {name!r}"
            )
        if (name, kind) not in self.metrics:
            self.metrics[name, kind] = Metric(name, family.help, kind, unit)
            self._taken.update(name + suffix for suffix in suffixes)
        return self.metrics[name, kind]


def custom_metrics(snapshots: Sequence[Snapshot], reserved: Iterable[str]) -> list[Metric]:
    """Apps share a family where name and kind agree, and the label `application` keeps them apart."""
    names = _Names(reserved)
    for snapshot in snapshots:
        for family in own_families(snapshot):
            try:
                metric = names.metric_for(family, snapshot.app)
            except ValueError as error:
                warn_once(f"cannot serve app {snapshot.app}'s {family.definition.name!r}: {error}")
                continue
            for sample in family.samples:
                labels = merged(sample.labels, {"application": snapshot.app})
                if metric.type == "stateset":
                    labels[metric.name] = labels.pop(family.definition.name, "")
                exemplar = sample.exemplar and Exemplar(*sample.exemplar)
                metric.add_sample(metric.name + sample.suffix, labels, sample.value, None, exemplar)
    return list(names.metrics.values())
