"""Meter libraries as they are imported.

hook.py       the import hook
libraries.py  which library each of the other modules meters
patching.py   what the web frameworks' modules share
switches.py   which integrations are left out
status.py     what became of each, for `forkmeter doctor`
crowds.py     the cap on hosts, with hosts.py for naming one
sql.py        what the SQL drivers' modules share
startup/      the sitecustomize with which `forkmeter run` installs the hook
"""

from importlib import import_module
from types import ModuleType

from forkmeter import _switch
from forkmeter._auto import status, switches
from forkmeter._serving import servers


def meter_with(ours: str, module: ModuleType) -> None:
    if not _switch.ENABLED:
        return
    servers.watch()
    if switches.is_skipped(ours):
        status.note(ours, status.SKIPPED)
        return
    try:
        import_module(f"{__name__}.{ours}").meter(module)
    except Exception:
        status.note(ours, status.FAILED)
        raise
    status.note(ours, status.ACTIVE)
