"""Apps' own metrics as prometheus_client families, with every clash of names settled."""

from collections.abc import Iterable, Iterator, Sequence

from prometheus_client.metrics_core import Metric

from forkmeter._log import warn_once
from forkmeter._prometheus import storage
from forkmeter._prometheus.shared import as_sample
from forkmeter_collector._snapshot import Snapshot

# Every name that a family of each kind takes up, in either text format.
_SUFFIXES = {
    "counter": ("", "_total", "_created"),
    "summary": ("", "_sum", "_count", "_created"),
    "histogram": ("", "_bucket", "_sum", "_count", "_created"),
    "info": ("", "_info"),
}


def _in_use(families: Iterable[storage.Family], app: str) -> Iterator[storage.Family]:
    """Of an app's definitions of one name, the newest, and older ones whose labels keep them apart from it."""
    kinds: dict[str, str] = {}
    labelled: set[tuple[str, frozenset[str]]] = set()
    for family in sorted(families, key=lambda family: -family.declared):
        name, kind, _, label_names, *_ = family.definition
        shape = name, frozenset(label_names)
        if kinds.setdefault(name, kind) == kind and shape not in labelled:
            labelled.add(shape)
            yield family
        elif family.samples:
            warn_once(f"app {app} has redefined {name!r}; only the newest definition is served")


class _Names:
    def __init__(self, reserved: Iterable[str]) -> None:
        self.metrics: dict[tuple[str, str], Metric] = {}
        self._taken = set(reserved)

    def metric_for(self, family: storage.Family, app: str) -> Metric:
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
        for family in sorted(_in_use(snapshot.custom, snapshot.app), key=lambda family: family.definition):
            try:
                metric = names.metric_for(family, snapshot.app)
            except ValueError as error:
                warn_once(f"cannot serve app {snapshot.app}'s {family.definition.name!r}: {error}")
                continue
            for sample in family.samples:
                labels = storage.merged(sample.labels, {"application": snapshot.app})
                if metric.type == "stateset":
                    labels[metric.name] = labels.pop(family.definition.name, "")
                metric.samples.append(as_sample(metric.name, sample._replace(labels=labels)))
    return list(names.metrics.values())
