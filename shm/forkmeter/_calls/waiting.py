"""How a call waits for its turn under a queueing rule: by sleeping or awaiting, and never by stalling a loop."""

import sys
import time
from contextlib import suppress
from typing import Any

from forkmeter import _native


def _running_loop() -> str | None:
    # Either module may be half imported, by another thread.
    if getattr(sys.modules.get("asyncio"), "_get_running_loop", bool)():
        return "asyncio"
    with suppress(RuntimeError):  # how sniffio, which trio imports, says that there is none
        return getattr(sys.modules.get("sniffio"), "current_async_library", str)() or None
    return None


def _may_wait(awaits: bool) -> bool:
    return _running_loop() == ("asyncio" if awaits else None)


def _sleep(seconds: float) -> None:
    time.sleep(seconds)  # looked up now, so that it is gevent's once that has patched it


async def admitted(call: _native.Entry) -> _native.Entry:
    """A call that was begun for awaiting, once it has had its turn. Until then it counts nowhere."""
    while seconds := call._resume():
        await sys.modules["asyncio"].sleep(seconds)
    return call


async def begin_async(*resource: str, **arguments: Any) -> _native.Entry:
    return await admitted(_native.awaited_entry(*resource, **arguments))


_native.set_hooks(may_wait=_may_wait, sleep=_sleep)
