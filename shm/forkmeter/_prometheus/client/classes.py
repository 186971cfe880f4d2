"""The six classes of forkmeter.prometheus: for each, where its numbers are in its sample."""

import functools
import json
import types
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from prometheus_client import metrics
from prometheus_client.utils import floatToGoString

from forkmeter import _native
from forkmeter._log import warn_once
from forkmeter._prometheus import storage, totals
from forkmeter._prometheus.client import fit
from forkmeter._prometheus.client.shared import Shared, Values
from forkmeter._prometheus.storage import Definition
from forkmeter._prometheus.values import NO_LOCK, Value

# The checker is spared the mixing of bases whose private attributes are replaced on purpose.
_stock: Any = metrics
_Kind = TypeVar("_Kind", bound=type[Shared])


def _stand_in(kind: _Kind) -> _Kind:
    stock = kind.__bases__[-1]

    @functools.wraps(stock.__init__)  # type: ignore[misc]
    def __init__(self: Shared, /, *args: object, **kwargs: object) -> None:
        super(_native.Metric, self).__init__(*args, **kwargs)
        self._begin()

    no_values = types.SimpleNamespace(ValueClass=lambda *args, **kwargs: None)
    kind.__init__ = __init__  # type: ignore[assignment,method-assign]
    kind._stock_class, kind.__module__ = stock, "forkmeter.prometheus"
    kind._init_without_values = fit.metric_init_with(stock, no_values)
    if kind._value_names:
        _native.add_fast_methods(kind, kind._type)
    return kind


def _value_in(cell: int) -> Any:
    return Values(lambda metric: Value(metric, cell))


@_stand_in
class Counter(Shared, _stock.Counter):  # type: ignore[misc]
    """A total that all workers add to. See `prometheus_client.Counter`."""

    _value = _value_in(0)

    def reset(self) -> None:
        """Reset the total of all workers."""
        if self._has_values:
            self._set_own(0, 0)
        super().reset()
        self._set_total(0, 0)


@_stand_in
class Gauge(Shared, _stock.Gauge):  # type: ignore[misc]
    """A value for each worker, combined by `multiprocess_mode`. See `prometheus_client.Gauge`."""

    _value = _value_in(0)

    def _complete(self, definition: Definition) -> Definition:
        return definition._replace(mode=self._multiprocess_mode)

    def set_function(self, f: Callable[[], float]) -> None:
        """Give the value from this process's own registry. The collector cannot call a function."""
        super().set_function(f)
        warn_once(
            f"{self._name} has a function, so it is served only by this process's registry, not the collector"
        )
        self._erase(self._key)
        self._stop()


@_stand_in
class Summary(Shared, _stock.Summary):  # type: ignore[misc]
    """A count and a sum that all workers add to. See `prometheus_client.Summary`."""

    _sum, _count = _value_in(0), _value_in(1)


@_stand_in
class Histogram(Shared, _stock.Histogram):  # type: ignore[misc]
    """Buckets that all workers add to. See `prometheus_client.Histogram`."""

    _sum = _value_in(0)
    _buckets = Values(lambda metric: [Value(metric, 1 + at) for at in range(len(metric._upper_bounds))])

    def _complete(self, definition: Definition) -> Definition:
        return definition._replace(parts=tuple(map(floatToGoString, self._upper_bounds)))


class _State(Shared):
    """One value for the app, which the last worker to set it decides. It ends with its deployment."""

    _given: Any = None

    def _metric_init(self) -> None:
        self._given = _BEING_MADE
        self._init_without_values()
        self._given, self._lock = None, NO_LOCK

    def _give(self, value: object) -> None:
        if self._given is not _BEING_MADE:
            self._given = value
            self._publish()

    def _publish(self) -> None:
        raise NotImplementedError

    def _appear(self) -> None:
        if not self._labelvalues and totals.is_left_over(self._descriptor):
            for key in {row[0] for row in totals.rows(self._descriptor) if row[0]}:
                self._erase(key)
        super()._appear()

    def _own_state(self) -> Any:
        return self._given

    def _set_own_state(self, state: Any) -> None:
        self._given = state


_BEING_MADE = object()


@_stand_in
class Info(_State, _stock.Info):  # type: ignore[misc]
    """Labels that describe the app; the last worker to set them wins. See `prometheus_client.Info`."""

    @property
    def _value(self) -> dict[str, str]:
        if totals.current.get():
            for key, variant, _, _, _, text, *_ in totals.rows(self._descriptor):
                with suppress(*storage.DAMAGE):
                    if (key, variant) == (self._key, 0):
                        return dict(json.loads(text))
        return self._given or {}

    @_value.setter
    def _value(self, labels: dict[str, str]) -> None:
        self._give(labels)

    def _publish(self) -> None:
        text = storage.to_json({name: storage.text_of(value) for name, value in self._given.items()})
        if not self._write_text(self._key, 0, text) and not self._is_removed:
            warn_once(f"the segment has no room for a value of {self._name}, or it is over 64 KiB")

    def _appear(self) -> None:
        super()._appear()
        if self._given is not None:
            self._publish()
        elif self._has_values:  # under a variant of its own, so as not to blank what another worker said
            self._write_text(self._key, storage.BLANK, b"")


@_stand_in
class Enum(_State, _stock.Enum):  # type: ignore[misc]
    """One of some states; the last worker to set it wins. See `prometheus_client.Enum`."""

    def _complete(self, definition: Definition) -> Definition:
        return definition._replace(parts=tuple(map(storage.text_of, self._states)))

    @property
    def _value(self) -> int:
        return (
            int(Value(self, 0).get()) if totals.current.get() and not self._is_removed else self._given or 0
        )

    @_value.setter
    def _value(self, state: int) -> None:
        self._give(state)

    def _publish(self) -> None:
        self._set_total(0, self._given)

    def _appear(self) -> None:
        super()._appear()
        if self._given:  # carry it over into a new segment, unless another worker has
            with suppress(totals.AbsentError), totals.reading():
                if not self._value:
                    self._publish()


KINDS = (Counter, Enum, Gauge, Histogram, Info, Summary)
