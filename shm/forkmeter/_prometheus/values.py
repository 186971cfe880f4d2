"""A metric's numbers, as prometheus_client's own methods expect to find them."""

import weakref
from collections.abc import Sequence
from typing import Any

from forkmeter import _native
from forkmeter._prometheus import storage, totals
from forkmeter._prometheus.storage import Definition
from forkmeter._prometheus.stored import Stored


class _NoLock:
    """prometheus_client's lock would deadlock a signal handler or a forked child, and nothing here needs one."""

    def acquire(self, *arguments: object, **options: object) -> bool:
        return True

    def release(self, *error: object) -> None: ...

    def locked(self) -> bool:
        return False

    __enter__, __exit__ = acquire, release


NO_LOCK = _NoLock()


class Value:
    """`get` gives the metric object's own value, except during a `totals.Reading`."""

    _multiprocess = True
    _exemplar: Any = None
    _lock = NO_LOCK

    def __init__(self, metric: Stored, cell: int) -> None:
        self._metric, self._cell = metric, cell

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("inc", "set"):  # by a mock, which the fast paths would go around
            self._metric._has_other_values = True
        super().__setattr__(name, value)

    def inc(self, amount: float) -> None:
        number = -0.0
        number += amount  # converts, and refuses, just as prometheus_client's own float would
        self._metric._change(self._cell, number, True)

    def set(self, value: float, timestamp: float | None = None) -> None:
        self._metric._change(self._cell, value, False)
        self._exemplar = None

    def get(self) -> float:
        metric = self._metric
        if (reading := totals.current.get()) and not metric._is_removed:
            return reading.total(metric._definition, metric._descriptor, metric._key, self._cell)
        return metric._own(self._cell)

    # Libraries read and write this attribute of prometheus_client's values.
    _value = property(lambda self: self.get(), lambda self, value: self.set(value))

    def set_exemplar(self, exemplar: Any) -> None:
        self._exemplar, metric = exemplar, self._metric
        if metric._is_shown():
            labels = {name: storage.text_of(value) for name, value in exemplar.labels.items()}
            text = storage.to_json([labels, float(exemplar.value), exemplar.timestamp])
            metric._write_text(metric._key, _native.FIRST_EXEMPLAR + self._cell, text)

    def get_exemplar(self) -> Any:
        return self._exemplar


class _LabelSet:
    """What the values of one label set share. They are made one by one, so it is defined at its last or first use."""

    def __init__(self, definition: Definition, values: tuple[object, ...], help: str) -> None:
        self.definition, self._values, self._help = definition, values, help
        self.members: list[tuple[str, str]] = []  # each value's suffix, and its bound if it is a bucket
        self._stored: Stored | None = None

    def stored(self) -> Stored:
        if not self._stored:
            stored, definition = Stored(), self.definition
            if definition.kind == "histogram":
                bounds = {bound for _, bound in self.members if bound} | {"+Inf"}
                definition = definition._replace(parts=tuple(sorted(bounds, key=float)))
            stored._store_as(definition, self._values)
            stored._declare(self._help)
            self._stored = stored
            stored._appear_unless_early()
        return self._stored

    def takes(self, member: tuple[str, str]) -> bool:
        return member not in self.members and not (self._stored and member[1])


_CELLS = {
    ("counter", "_total"): 0,
    ("gauge", ""): 0,
    ("summary", "_sum"): 0,
    ("summary", "_count"): 1,
    ("histogram", "_sum"): 0,
}
_label_sets: "weakref.WeakValueDictionary[object, _LabelSet]" = weakref.WeakValueDictionary()


class SharedValue(Value):
    """Stands in for `prometheus_client.values.ValueClass`, for metrics that are not of our classes.

    The usual values of each kind go where our classes would put them. Any other is a family by itself: a gauge if
    it was made as one, and otherwise of unknown kind, and added up.
    """

    def __init__(
        self,
        typ: str,
        metric_name: str,
        name: str,
        labelnames: Sequence[str],
        labelvalues: Sequence[object],
        help_text: str = "",
        multiprocess_mode: str = "",
        **more: object,
    ) -> None:
        suffix, labels = name.removeprefix(metric_name), dict(zip(labelnames, labelvalues, strict=False))
        is_bucket = (typ, suffix) == ("histogram", "_bucket") and "le" in labels
        self._bound = str(labels.pop("le")) if is_bucket else ""
        self._usual_cell = _CELLS.get((typ, suffix), 0)
        mode = multiprocess_mode or "all" if typ == "gauge" else ""
        if is_bucket or (typ, suffix) in _CELLS:
            definition = Definition(metric_name, typ, "", tuple(labels), mode)
        else:
            definition = Definition(
                name, "gauge" if mode else "unknown", "", tuple(labels), mode, (metric_name,)
            )
        values, member = tuple(map(str, labels.values())), (suffix, self._bound)
        label_set = _label_sets.get((definition, values))
        if not (label_set and label_set.takes(member)):
            label_set = _label_sets[definition, values] = _LabelSet(definition, values, help_text)
        label_set.members.append(member)
        self._label_set = label_set
        if definition.kind != "histogram" or self._bound == "+Inf":
            label_set.stored()

    @property
    def _metric(self) -> Stored:  # type: ignore[override]
        return self._label_set.stored()

    @property
    def _cell(self) -> int:  # type: ignore[override]
        return 1 + self._metric._definition.parts.index(self._bound) if self._bound else self._usual_cell
