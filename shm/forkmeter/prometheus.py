"""prometheus_client's metric classes, with their values in the app's shared memory.

Import `Counter`, `Gauge`, `Histogram`, `Summary`, `Info` and `Enum` from here, and the collector serves
them for all workers. They are subclasses of the originals, with the same arguments, methods and errors.
"""

import importlib.metadata
from typing import TYPE_CHECKING, Any

import prometheus_client
from prometheus_client import metrics

from forkmeter._log import warn_once
from forkmeter._prometheus.shared import Shared

__all__ = ["Counter", "Enum", "Gauge", "Histogram", "Info", "Summary", "install"]

# These classes lean on prometheus_client's private attributes, so only releases that were tested will do.
_OLDEST, _NEWEST = (0, 20), (0, 27)


def _check_version() -> None:
    version = importlib.metadata.version("prometheus_client")
    if not _OLDEST <= tuple(map(int, version.split(".")[:2])) <= _NEWEST:
        supported = " to ".join(f"{major}.{minor}" for major, minor in (_OLDEST, _NEWEST))
        raise ImportError(f"forkmeter.prometheus works with prometheus_client {supported}, not {version}")


_check_version()

if TYPE_CHECKING:
    # To a type checker they are just the originals.
    from prometheus_client import Counter, Enum, Gauge, Histogram, Info, Summary
else:
    from forkmeter._prometheus.classes import Counter, Enum, Gauge, Histogram, Info, Summary


def install() -> None:
    """Put the metrics that other code makes with prometheus_client itself into shared memory too.

    Call it before importing that code. Metrics made earlier stay in their process, with a warning.
    """
    registered = list(prometheus_client.REGISTRY._collector_to_names)
    if earlier := [
        m._name for m in registered if isinstance(m, metrics.MetricWrapperBase) and not isinstance(m, Shared)
    ]:
        warn_once(
            f"install() came after these metrics were made, so they stay per process: {', '.join(earlier)}"
        )
    for ours in (Counter, Enum, Gauge, Histogram, Info, Summary):
        _redirect(ours)


def _redirect(ours: Any) -> None:
    original = ours.__bases__[-1]

    # This covers a module that has already imported the original; the new names cover subclasses.
    def new(kind: type, *args: object, **kwargs: object) -> Any:
        if kind is not original:
            warn_once(f"{kind.__qualname__} was derived before install(), so its metrics stay per process")
        return ours.__new__(ours) if kind is original else object.__new__(kind)

    original.__new__ = staticmethod(new)
    for module in (prometheus_client, metrics):
        setattr(module, ours.__name__, ours)
