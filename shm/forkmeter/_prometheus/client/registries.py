"""Collectors that serve metrics which this process may not have made."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import groupby
from typing import Any

from prometheus_client import REGISTRY, Metric, multiprocess

from forkmeter._prometheus import asking, families, folding, storage, stored, totals
from forkmeter._prometheus.client import collecting
from forkmeter._prometheus.folding import Family

_PID = "pid"  # multiprocess mode's name for a worker


def _as_metrics(families: Iterable[Family], lane_label: str) -> Iterator[Metric]:
    for name, same in groupby(families, lambda each: each.definition.name):
        first, *others = same
        try:
            metric = Metric(name, first.help, first.definition.kind, first.definition.unit)
        except ValueError:  # another process has allowed names that this one does not
            continue
        yield collecting.as_metric(metric, [first, *others], lane_label)


def _names_in(registry: object) -> Collection[str]:
    return getattr(registry, "_names_to_collectors", ())


def _own_values() -> Iterator[Metric]:
    """For a test: this process's metrics, as multiprocess mode would give them from an empty folder."""
    made = {each._definition.name: each for each in list(stored.declared) if hasattr(each, "collect")}
    for each in (made | stored.made_in_tests).values():
        pid = {_PID: collecting.Lane(os.getpid())} if each._definition.has_lanes else {}
        for metric in each.collect():
            metric.samples = [
                sample._replace(labels=sample.labels | pid)
                for sample in metric.samples
                if sample.name != f"{metric.name}_created"
            ]
            yield metric


def serve_through_multiprocess(reads_files: Callable[[], bool]) -> None:
    """Change the class itself, since apps hold it under names and subclasses of their own."""
    kind: Any = multiprocess.MultiProcessCollector
    if kind.__init__.__module__ == __name__:
        return
    from_files, mark_dead = kind.collect, multiprocess.mark_process_dead

    def __init__(self: Any, registry: Any, path: str | None = None) -> None:
        self._path = stored.multiprocess_folder() if path is None else path
        self._registry = registry
        if registry:
            registry.register(self)

    def collect(self: Any) -> list[Metric]:
        ours = _own_values() if asking.is_a_test() else _as_metrics(totals.served(), _PID)
        theirs = from_files(self) if reads_files() and getattr(self, "_path", None) else ()
        taken = _names_in(getattr(self, "_registry", None))
        return [metric for name, metric in {m.name: m for m in (*theirs, *ours)}.items() if name not in taken]

    def mark_process_dead(pid: int, path: str | None = None) -> None:
        """Nothing is needed for values in shared memory."""
        if reads_files() and (path := path or stored.multiprocess_folder()):
            mark_dead(pid, path)  # type: ignore[no-untyped-call]

    # Describing nothing, it claims no name that the app may still want to register.
    kind.__init__, kind.collect, kind.describe = __init__, collect, lambda self: []
    multiprocess.mark_process_dead = mark_process_dead
    if (
        not stored.multiprocess_folder()
    ):  # for code that has imported the original, which fails with no folder
        mark_dead.__defaults__ = (os.devnull,)


class MadeElsewhere:
    """The metrics that other workers have put into the default registry, and this one has not come to yet."""

    def __init__(self, names_defined: Collection[str]) -> None:
        self._names_defined = names_defined

    def describe(self) -> list[Metric]:
        return []

    def collect(self) -> Iterable[Metric]:
        others = list(getattr(REGISTRY, "_collector_to_names", ()))
        if asking.wants_own_values() or any(
            isinstance(each, multiprocess.MultiProcessCollector) for each in others
        ):
            return []
        found = [
            folding.fold(definition, totals.rows(descriptor))
            for descriptor in totals.declared_by_this_deployment()
            if (definition := storage.read_definition(descriptor))
            and definition.name not in self._names_defined
            and definition.name not in _names_in(REGISTRY)
        ]
        wanted = [family for family in found if family.is_in_default_registry]
        return list(_as_metrics(families.choose(wanted)[0], storage.LANE))
