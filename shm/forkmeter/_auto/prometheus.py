"""Put prometheus_client on shared memory."""

import sys
from importlib import import_module
from types import ModuleType

_OURS = "forkmeter._prometheus.client"


def meter(module: ModuleType) -> None:
    if not hasattr(sys.modules.get("prometheus_client"), "Counter"):
        return  # the package's own turn is still to come
    # Apps import the library afresh to switch its multiprocess mode on, and our classes must derive from the new ones.
    base = import_module("prometheus_client.metrics").MetricWrapperBase
    if getattr(sys.modules.get(_OURS), "BASE", base) is not base:
        for name in [name for name in sys.modules if name.startswith(_OURS)]:
            del sys.modules[name]
    import_module(_OURS).install()
