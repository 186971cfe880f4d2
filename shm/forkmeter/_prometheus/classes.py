"""The six classes of forkmeter.prometheus: for each, where its numbers are in its sample."""

from collections.abc import Callable, Iterator
from typing import Any

from prometheus_client import metrics, samples
from prometheus_client.utils import floatToGoString

from forkmeter import _native
from forkmeter._log import warn_once
from forkmeter._prometheus import storage
from forkmeter._prometheus.shared import Shared, Value, value_in
from forkmeter._prometheus.storage import Definition

# The checker is spared the mixing of bases whose private attributes are replaced on purpose.
_stock: Any = metrics


class Counter(Shared, _stock.Counter):  # type: ignore[misc]
    """A total that all workers add to. See `prometheus_client.Counter`."""

    _value = value_in(0)


class Gauge(Shared, _stock.Gauge):  # type: ignore[misc]
    """A value for each worker, combined by `multiprocess_mode`. See `prometheus_client.Gauge`."""

    _value = value_in(0)
    _function: Callable[[], float] | None = None

    def _define(self, definition: Definition) -> Definition:
        return definition._replace(mode=self._multiprocess_mode)

    def set_function(self, f: Callable[[], float]) -> None:
        """Give the value from this process's own registry. The collector cannot call a function."""
        self._raise_if_not_observable()
        warn_once(
            f"{self._name} has a function, so it is served only by this process's registry, not the collector"
        )
        self._erase(self._key)
        self._stop()
        self._function = f

    def _is_kept(self) -> bool:
        return self._function is not None or super()._is_kept()

    def _samples(self) -> Iterator[samples.Sample]:
        yield from super()._samples()
        for values, gauge in list(self._metrics.items()) if self._is_parent() else [((), self)]:
            if gauge._function:
                yield samples.Sample(
                    "", dict(zip(self._labelnames, values, strict=False)), float(gauge._function())
                )


class Summary(Shared, _stock.Summary):  # type: ignore[misc]
    """A count and a sum that all workers add to. See `prometheus_client.Summary`."""

    _sum, _count = value_in(0), value_in(1)


class Histogram(Shared, _stock.Histogram):  # type: ignore[misc]
    """Buckets that all workers add to. See `prometheus_client.Histogram`."""

    _sum = value_in(0)

    def _prepare_buckets(self, buckets: Any) -> None:
        super()._prepare_buckets(buckets)
        if len(self._upper_bounds) > storage.MOST_BUCKETS:
            raise ValueError(
                f"a histogram can have {storage.MOST_BUCKETS} buckets, not {len(self._upper_bounds)}"
            )

    def _define(self, definition: Definition) -> Definition:
        return definition._replace(parts=tuple(map(floatToGoString, self._upper_bounds)))

    @property
    def _buckets(self) -> list[Value]:
        return [Value(self, cell) for cell in range(1, len(self._upper_bounds) + 1)]


class Info(Shared, _stock.Info):  # type: ignore[misc]
    """Labels that describe the app; the last worker to set them wins. See `prometheus_client.Info`."""

    _given: dict[str, str] | None = None

    def _metric_init(self) -> None:
        self._labelname_set = set(self._labelnames)

    @property
    def _value(self) -> dict[str, str]:
        return self._given or {}

    @_value.setter
    def _value(self, labels: dict[str, str]) -> None:
        self._given = labels
        self._publish()

    def _publish(self) -> None:
        text = storage.to_json({name: storage.text_of(value) for name, value in self._value.items()})
        if not self._write_text(self._key, 0, text) and not self._is_removed:
            warn_once(f"the segment has no room for a value of {self._name}, or it is over 64 KiB")

    def _appear(self) -> None:
        super()._appear()
        if self._given is not None:
            self._publish()
        elif not self._is_parent():  # under a variant of its own, so as not to blank what another worker said
            self._write_text(self._key, storage.BLANK, b"")


class Enum(Shared, _stock.Enum):  # type: ignore[misc]
    """One of some states; the last worker to set it wins. See `prometheus_client.Enum`."""

    _state: int | None = None

    def _define(self, definition: Definition) -> Definition:
        return definition._replace(parts=tuple(map(storage.text_of, self._states)))

    @property
    def _value(self) -> int:
        return int(self._read(0))

    @_value.setter
    def _value(self, state: int) -> None:
        self._state = state
        self._change(0, state, False)

    def _appear(self) -> None:
        super()._appear()
        if self._state and not self._value:  # carry it over into a new segment
            self._value = self._state


for _kind in (Counter, Gauge, Summary, Histogram):
    _native.add_fast_methods(_kind, _kind._type)
for _kind in (Counter, Gauge, Summary, Histogram, Info, Enum):
    _kind.__module__ = "forkmeter.prometheus"
