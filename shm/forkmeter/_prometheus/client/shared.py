"""What all of forkmeter.prometheus's classes share: keeping prometheus_client's values in the segment."""

import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, ClassVar

from prometheus_client import REGISTRY, Metric, samples

from forkmeter import _native
from forkmeter._prometheus import asking, folding, storage, stored, totals
from forkmeter._prometheus.client import collecting, scraping
from forkmeter._prometheus.client.children import Children
from forkmeter._prometheus.storage import Definition
from forkmeter._prometheus.stored import Stored
from forkmeter._prometheus.values import NO_LOCK

_FEWEST_SWEPT = 1024

names_defined: set[str] = set()  # by this process, in any registry


class Values:
    """An attribute such as `_value`. The fast paths need none, so it is made when it is first asked for."""

    def __init__(self, make: Callable[[Any], object]) -> None:
        self._make = make

    def __set_name__(self, kind: type["Shared"], name: str) -> None:
        self._name = name
        kind._value_names += (name,)

    def __get__(self, metric: "Shared | None", kind: type) -> Any:
        if metric is None:
            return self
        if self._name not in vars(metric):
            if metric._is_parent():
                raise AttributeError(f"{kind.__name__!r} object has no attribute {self._name!r}")
            vars(metric)[self._name] = self._make(metric)
        return vars(metric)[self._name]

    def __set__(self, metric: "Shared", value: object) -> None:
        vars(metric)[self._name] = value
        metric._has_other_values = True

    def __delete__(self, metric: "Shared") -> None:
        vars(metric).pop(self._name, None)


class Shared(Stored):
    """Comes before a prometheus_client class in a metric's bases."""

    _children: Children
    _name: str
    _type: Any
    _unit: str
    _documentation: str
    _labelvalues: tuple[str, ...]
    _is_parent: Callable[[], object]

    _value_names: ClassVar[tuple[str, ...]] = ()
    _stock_class: ClassVar[Any]
    _init_without_values: ClassVar[Callable[[Any], None]]
    _swept_at = _FEWEST_SWEPT

    def _begin(self) -> None:
        """Follows prometheus_client's `__init__`."""
        self._define()
        if self._is_parent():
            self._lock = NO_LOCK
        if not self._labelvalues:
            names_defined.add(self._name)
            self._declare(self._documentation, self in getattr(REGISTRY, "_collector_to_names", ()))
            if asking.is_a_test():
                stored.made_in_tests[self._name] = self
        self._appear_unless_early()

    def _define(self) -> None:
        if not self._descriptor:
            definition = Definition(self._name, self._stock_class._type, self._unit, tuple(self._labelnames))
            self._store_as(self._complete(definition), self._labelvalues)

    def _complete(self, definition: Definition) -> Definition:
        return definition

    def _metric_init(self) -> None:
        """Tests also call this to start a metric afresh."""
        self._init_without_values()
        self._has_other_values = False
        self._define()
        self._set_own_state(None)

    def _set_own_state(self, state: Any) -> None:
        super()._set_own_state(state)
        for name in () if self._has_other_values else self._value_names:
            delattr(self, name)

    # ---- Collecting

    def _makes_its_own_samples(self) -> bool:
        kind, stock = type(self), self._stock_class
        return (
            self._has_other_values
            or self._is_removed
            or "_child_samples" in self.__dict__
            or kind._child_samples is not stock._child_samples  # type: ignore[attr-defined]
            or kind._multi_samples is not stock._multi_samples  # type: ignore[attr-defined]
        )

    def _from_the_segment(self) -> folding.Family | None:
        """Its totals, unless it is to show its own values or has code of its own for them."""
        self._define()
        if self._is_removed or totals.current.get() or asking.wants_own_values():
            return None
        if not all(map(self._is_as_stored, [self, *getattr(self, "_children", {}).copy().values()])):
            return None
        if self._labelvalues:
            return folding.fold(
                self._definition, [row for row in totals.rows(self._descriptor) if row[0] == self._key]
            )
        table, rows, _ = scraping.stored(self, self._descriptor)
        return folding.fold(self._definition, rows, table)

    def collect(self) -> Iterable[Metric]:
        self._define()
        is_usual = (
            type(self)._samples is Shared._samples and "_samples" not in vars(self) and not self._labelvalues
        )
        stock: Any = super()
        is_usual &= getattr(stock.collect, "__func__", None) is self._stock_class.collect
        if is_usual and not collecting.lacks_a_sum(self._definition) and (family := self._from_the_segment()):
            return [collecting.as_metric(stock._get_metric(), [family])]
        metrics: Iterable[Metric] = stock.collect()
        return metrics

    def _samples(self) -> Iterable[samples.Sample]:
        stock: Callable[[], Iterable[samples.Sample]] = super()._samples  # type: ignore[misc]
        if family := self._from_the_segment():
            return collecting.from_the_segment(family, len(self._labelvalues))
        if self._is_removed:  # as one with a function is, which may look at other metrics
            with totals.not_reading():
                return list(stock())
        if not totals.current.get() and asking.wants_own_values():
            return stock()
        return collecting.from_its_own_code(self, stock)

    def _is_as_stored(self, member: object) -> bool:
        """A child has another definition if the app has changed its parent's `_labelnames` or `_kwargs`."""
        return (
            isinstance(member, Shared)
            and member._descriptor == self._descriptor
            and not member._makes_its_own_samples()
        )

    # ---- Children

    @property
    def _metrics(self) -> Children:
        return self._children

    @_metrics.setter
    def _metrics(self, children: Mapping[tuple[str, ...], Any]) -> None:
        before, self._children = getattr(self, "_children", None), Children(self, children)
        if before is not None:  # left as it is, for whoever has kept it to put it back
            for values in before.keys() - self._children.keys():
                self._remove(values, before.get(values))
            if not self._children:
                self._children.clear()

    @_metrics.deleter
    def _metrics(self) -> None:
        self._metrics = {}
        del self._children

    def _new_child(self, /, *values: object, **named: object) -> Any:
        """`labels()` comes here unless the call is of the usual kind, and the child exists."""
        values = tuple(value for value in values if not self._is_our_label(value, len(values)))
        named = {name: value for name, value in named.items() if not self._is_our_label(value, len(named))}
        return super(_native.Metric, self).labels(*values, **named)  # type: ignore[misc]

    def _is_our_label(self, value: object, given: int) -> bool:
        return isinstance(value, collecting.Lane) and given > len(self._labelnames)

    def _sweep(self) -> None:
        """Forget the children that have been removed or retired, or that found no room."""
        if len(self._children) >= self._swept_at and self._definition.cells and not self._is_removed:
            for values, child in self._children.copy().items():
                if isinstance(child, Shared) and not child._is_kept():
                    self._children.forget(values)
            self._swept_at = max(2 * len(self._children), _FEWEST_SWEPT)

    def _is_kept(self) -> bool:
        return self._is_shown() or self._has_a_balance() or self._has_other_values or self._is_removed

    def _forget_children(self, keep: Iterable[Stored]) -> None:
        if self._is_parent():
            kept = set(map(id, keep))
            others = [values for values in list(self._children) if id(self._children[values]) not in kept]
            for values in others:
                if (child := weakref.ref(self._children.forget(values))()) is not None:
                    self._children[values] = child

    # ---- Removal

    def _check_has_labels(self) -> None:
        if not self._labelnames:
            raise ValueError(f"No label names were set when constructing {self}")

    def _remove(self, values: Iterable[object], child: object) -> None:
        if isinstance(child, Stored):
            child._stop()
        self._define()
        self._erase(self._definition.key_of(values))

    def _remove_where(self, wanted: Mapping[str, str]) -> None:
        self._define()
        for values in list(self._children):
            if wanted.items() <= dict(zip(self._labelnames, values, strict=False)).items():
                self._children.pop(values, None)
        texts = {name: storage.text_of(text) for name, text in wanted.items()}
        for key in {row[0] for row in totals.rows(self._descriptor) if row[0]}:
            with suppress(*storage.DAMAGE):
                if not texts or texts.items() <= storage.labels_of(self._definition, key).items():
                    self._erase(key)

    def remove(self, *labelvalues: Any) -> None:
        """Remove a label set, for every process. One that uses it again starts from zero."""
        self._check_has_labels()
        values = tuple(str(value) for value in labelvalues if not self._is_our_label(value, len(labelvalues)))
        if len(values) != len(self._labelnames):
            raise ValueError(f"Incorrect label count (expected {len(self._labelnames)}, got {labelvalues})")
        self._children.pop(values, None)

    def remove_by_labels(self, labels: dict[str, str]) -> None:
        """Remove every label set that has these values, for every process."""
        self._check_has_labels()
        if not isinstance(labels, dict):
            raise TypeError("labels must be a dict of {label_name: label_value}")
        others = [name for name in labels if name not in self._labelnames]
        if unknown := [name for name in others if not isinstance(labels[name], collecting.Lane)]:
            raise ValueError(f"Unknown label names: {unknown}; expected {self._labelnames}")
        if wanted := {name: str(value) for name, value in labels.items() if name not in others}:
            self._remove_where(wanted)

    def clear(self) -> None:
        """Remove all label sets, for every process."""
        if self._labelnames:
            self._children.clear()


def is_plain(collector: Any) -> bool:
    """Whether it is a metric that runs no code of the app's when it is collected."""
    return (
        isinstance(collector, Shared)
        and getattr(collector.collect, "__func__", None) is Shared.collect
        and not collector._makes_its_own_samples()
    )
