"""prometheus_client's metric classes, with their values in the app's shared memory.

Import `Counter`, `Gauge`, `Histogram`, `Summary`, `Info` and `Enum` from here, and the collector serves
them for all workers. They are subclasses of the originals, with the same arguments, methods and errors.
When forkmeter is switched off, they are the originals.
"""

from typing import TYPE_CHECKING

from forkmeter import _switch

__all__ = ["Counter", "Enum", "Gauge", "Histogram", "Info", "Summary", "install"]

if TYPE_CHECKING or not _switch.ENABLED:
    from prometheus_client import Counter, Enum, Gauge, Histogram, Info, Summary
else:
    from forkmeter._prometheus.client import CLASSES as _CLASSES

    globals().update(_CLASSES)


def install() -> None:
    """Put the metrics that other code makes with prometheus_client itself into shared memory too.

    Call it before importing that code. Metrics made earlier stay in their process, with a warning.
    """
    if _switch.ENABLED:
        from forkmeter._prometheus import client

        client.install()
