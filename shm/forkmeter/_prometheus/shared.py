"""What all of forkmeter.prometheus's classes share: keeping prometheus_client's values in the segment."""

import json
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from typing import Any

from prometheus_client import samples

from forkmeter import _native
from forkmeter._errors import SegmentError
from forkmeter._log import warn_once
from forkmeter._prometheus import storage
from forkmeter._prometheus.storage import Definition
from forkmeter._segment import attach, upgrade
from forkmeter._segment.interface import SampleRow
from forkmeter._segment.settings import DEFAULT_APP

_LONGEST_HELP = 10_000
_FEWEST_SWEPT = 1024

_declared: "weakref.WeakSet[Shared]" = weakref.WeakSet()


class Value:
    """One of a metric's numbers, as prometheus_client's own methods expect to find it."""

    def __init__(self, metric: "Shared", cell: int) -> None:
        self._metric, self._cell = metric, cell

    def inc(self, amount: float) -> None:
        number = -0.0
        number += amount  # converts, and refuses, just as prometheus_client's own float would
        self._metric._change(self._cell, number, True)

    def set(self, value: float, timestamp: float | None = None) -> None:
        self._metric._change(self._cell, value, False)

    def get(self) -> float:
        return self._metric._read(self._cell)

    def set_exemplar(self, exemplar: samples.Exemplar) -> None:
        if not self._metric._is_shown():
            return
        labels = {name: storage.text_of(value) for name, value in exemplar.labels.items()}
        text = storage.to_json([labels, float(exemplar.value), exemplar.timestamp])
        self._metric._write_text(self._metric._key, _native.FIRST_EXEMPLAR + self._cell, text)


def value_in(cell: int) -> Any:
    return property(lambda metric: Value(metric, cell))


def as_sample(name: str, sample: storage.Sample) -> samples.Sample:
    exemplar = sample.exemplar and samples.Exemplar(*sample.exemplar)
    return samples.Sample(name + sample.suffix, sample.labels, sample.value, None, exemplar)


class Shared(_native.Metric):
    """Comes before a prometheus_client class in a metric's bases."""

    _name: str
    _type: Any
    _unit: str
    _documentation: str
    _labelvalues: tuple[str, ...]
    _is_parent: Callable[[], object]
    _swept_at = _FEWEST_SWEPT

    # prometheus_client's lock would deadlock a signal handler or a forked child, and nothing here needs one.
    _lock: Any = property(lambda self: nullcontext(), lambda self, lock: None)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        names = tuple(self._labelnames)
        self._definition = definition = self._define(Definition(self._name, self._type, self._unit, names))
        self._descriptor, self._key = definition.encode(), storage.key_of(self._labelvalues)
        mode = definition.mode.removeprefix("live")
        sharing = (
            _native.SHARING_UNSET
            if self._is_parent()
            else storage.GAUGE_SHARING.get(mode, _native.SHARING_TOGETHER)
        )
        overflow = storage.key_of([_native.OVERFLOW] * len(names))
        bounds = tuple(getattr(self, "_upper_bounds", ()))
        traits = definition.is_lasting, mode != definition.mode
        self._describe(self._descriptor, self._key, overflow, sharing, definition.cells, *traits, bounds)

        if not self._labelvalues:
            _declared.add(self)
            if _appear_in_new_segment not in attach.after_attaching:
                attach.after_attaching.append(_appear_in_new_segment)
        # Defining a metric must not make a segment for the unnamed app just before the app gets its name.
        if _native.attached() or attach.current_settings().app != DEFAULT_APP:
            self._appear()

    def _define(self, definition: Definition) -> Definition:
        return definition

    def _metric_init(self) -> None:
        """prometheus_client would make its values here."""

    def _appear(self) -> None:
        """Show in the segment, at zero if there is nothing there yet."""
        if not self._labelvalues:
            help = str(self._documentation)[:_LONGEST_HELP].encode(errors="backslashreplace")
            if not self._write_text(b"", storage.HELP, help) and not self._is_removed:
                warn_once(f"the segment has no room for the metric {self._name}")
        if self._is_parent():
            for child in list(self._metrics.values()):
                child._appear()
        elif self._definition.cells:
            self._read(0)
            if not self._is_shown() and not self._is_removed:
                warn_once(
                    f"{self._name} has too many label sets; the rest count under {_native.OVERFLOW} if that fits"
                )

    def _rows(self) -> Sequence[SampleRow]:
        _native.now()  # attaches
        if not (segment := _native.attached()):
            return ()
        with suppress(SegmentError):
            if segment.path and (old := upgrade.open_old(attach.current_settings().app)):
                return upgrade.read_samples([old, segment], self._descriptor).get(self._descriptor, ())
        with suppress(SegmentError):
            return segment.read_samples(self._descriptor).get(self._descriptor, ())
        return ()

    def _samples(self) -> Iterator[samples.Sample]:
        """Every process's values, so that an app's own /metrics gives the same figures from any worker."""
        family = storage.read_family(self._descriptor, self._rows())
        own = dict(zip(self._labelnames, map(storage.text_of, self._labelvalues), strict=False))
        for sample in family.samples if family else ():
            if own.items() <= sample.labels.items():
                labels = {name: value for name, value in sample.labels.items() if name not in own}
                yield as_sample("", sample._replace(labels=labels))

    # ---- Removal

    def _check_has_labels(self) -> None:
        if not self._labelnames:
            raise ValueError(f"No label names were set when constructing {self}")

    def _remove_where(self, wanted: dict[int, str]) -> None:
        for values in list(self._metrics):
            if all(values[at] == text for at, text in wanted.items()) and (
                child := self._metrics.pop(values, None)
            ):
                child._stop()
        stored = {at: storage.text_of(text) for at, text in wanted.items()}
        for key in {row[0] for row in self._rows() if row[0]}:
            with suppress(*storage.DAMAGE):
                if all(json.loads(key)[at] == text for at, text in stored.items()):
                    self._erase(key)

    def remove(self, *labelvalues: Any) -> None:
        """Remove a label set, for every process. One that uses it again starts from zero."""
        self._check_has_labels()
        if len(labelvalues) != len(self._labelnames):
            raise ValueError(f"Incorrect label count (expected {len(self._labelnames)}, got {labelvalues})")
        values = tuple(map(str, labelvalues))
        if child := self._metrics.pop(values, None):
            child._stop()
        self._erase(storage.key_of(values))

    def remove_by_labels(self, labels: dict[str, str]) -> None:
        """Remove every label set that has these values, for every process."""
        self._check_has_labels()
        if not isinstance(labels, dict):
            raise TypeError("labels must be a dict of {label_name: label_value}")
        if unknown := [name for name in labels if name not in self._labelnames]:
            raise ValueError(f"Unknown label names: {unknown}; expected {self._labelnames}")
        if labels:
            self._remove_where({self._labelnames.index(name): str(value) for name, value in labels.items()})

    def clear(self) -> None:
        """Remove all label sets, for every process."""
        if self._labelnames:
            self._remove_where({})

    def _sweep(self) -> None:
        """Forget the children that have been removed or retired, or that found no room."""
        if len(self._metrics) >= self._swept_at and self._definition.cells:
            for values, child in self._metrics.copy().items():
                if not child._is_kept():
                    self._metrics.pop(values, None)
            self._swept_at = max(2 * len(self._metrics), _FEWEST_SWEPT)

    def _is_kept(self) -> bool:
        return self._is_shown() or self._has_a_balance()


def _appear_in_new_segment() -> None:
    for metric in list(_declared):
        metric._appear()
