"""Meter libraries as they are imported.

hook.py       the import hook
libraries.py  which library each of the other modules meters
patching.py   what the web frameworks' modules share
startup/      the sitecustomize with which `forkmeter run` installs the hook
"""

from importlib import import_module
from types import ModuleType

from forkmeter import _switch
from forkmeter._serving import servers


def meter_with(ours: str, module: ModuleType) -> None:
    if _switch.ENABLED:
        servers.watch()
        import_module(f"{__name__}.{ours}").meter(module)
