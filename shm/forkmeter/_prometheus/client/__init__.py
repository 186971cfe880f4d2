"""The stand-in for prometheus_client.

Our classes are its classes with fast paths in C. Any other metric, and every metric if a release of it does not fit
our classes, gets into shared memory through its `values.ValueClass`.

fit.py         whether this release fits
classes.py     our classes, and in shared.py and children.py what they have in common
collecting.py  a metric's samples as totals
encoding.py    generate_latest, straight from the segment's tables
scraping.py    one read of the segment for many metrics
registries.py  MultiProcessCollector, and metrics that only other workers have made
"""

import functools
import sys
from typing import Any

import prometheus_client
from prometheus_client import metrics, multiprocess, values

from forkmeter._log import warn_once
from forkmeter._prometheus import asking, totals
from forkmeter._prometheus.client import collecting, encoding, fit, registries
from forkmeter._prometheus.stored import Stored
from forkmeter._prometheus.values import SharedValue

BASE: Any = metrics.MetricWrapperBase
_is_installed = False


def _share_values() -> None:
    """Do so for every metric from now on that is not of our classes."""
    values.ValueClass = SharedValue
    values.MultiProcessValue = lambda process_identifier=None: SharedValue
    stock = getattr(BASE, "_samples", None)
    if not stock or hasattr(stock, "__wrapped__") or not hasattr(BASE, "_is_parent"):
        return

    @functools.wraps(stock)
    def _samples(self: Any) -> Any:
        if isinstance(self, Stored) or (not totals.current.get() and asking.wants_own_values()):
            return stock(self)
        return collecting.from_its_own_code(self, lambda: stock(self))

    BASE._samples = _samples


def _redirect(ours: Any) -> None:
    original = ours._stock_class

    # This covers a module that has already imported the original; the new names cover subclasses.
    def new(kind: type, *args: object, **kwargs: object) -> Any:
        return ours.__new__(ours) if kind is original else object.__new__(kind)

    original.__new__ = staticmethod(new)
    ours.__module__ = original.__module__
    for module in (prometheus_client, metrics):
        setattr(module, ours.__name__, ours)


def install() -> None:
    global _is_installed
    registered = [] if _is_installed else list(getattr(prometheus_client.REGISTRY, "_collector_to_names", ()))
    if earlier := [
        each._name for each in registered if isinstance(each, BASE) and not isinstance(each, Stored)
    ]:
        warn_once(
            f"install() came after these metrics were made, so they stay per process: {', '.join(earlier)}"
        )
    _is_installed = True
    _share_values()
    registries.serve_through_multiprocess(lambda: not _is_installed)
    vars(sys.modules["prometheus_client"]).setdefault("multiprocess", multiprocess)
    for kind in CLASSES.values():
        if issubclass(kind, Stored):
            _redirect(kind)


CLASSES: dict[str, Any]
encoding.write_from_tables()
if difference := fit.difference():
    warn_once(
        f"this release of prometheus_client is new to us ({difference}), so its metrics are shared by a slower "
        "way, Info and Enum stay per process, and removing a label set does not reach other processes"
    )
    CLASSES = {name: getattr(prometheus_client, name) for name in fit.NAMES}
    install()
else:
    from forkmeter._prometheus.client import classes, scraping, shared

    CLASSES = {kind.__name__: kind for kind in classes.KINDS}
    registries.serve_through_multiprocess(lambda: not _is_installed)
    scraping.share_reads(shared.is_plain)
    prometheus_client.REGISTRY.register(registries.MadeElsewhere(shared.names_defined))
