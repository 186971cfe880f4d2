"""Keep a call open when an exception leaves our adapter, since the framework may yet make any status of it."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any
from weakref import ref

from forkmeter._native import Entry
from forkmeter._web import bodies

_MOST_WRAPPERS = 100


class Unanswered:
    """Ends the call as a 500 if no answer is seen."""

    def __init__(self, call: Entry) -> None:
        self._call: Entry | None = call

    def take(self) -> Entry | None:
        call, self._call = self._call, None
        return call

    def end(self) -> None:
        if call := self.take():
            if call.response_code is None:
                bodies.set_status(call, 500)
            call.exit()

    __del__ = end


class _Send(Unanswered):
    def __init__(self, call: Entry, send: Callable[..., Any]) -> None:
        super().__init__(call)
        self._send = send

    def __call__(self, *message: Any, **named: Any) -> Any:
        return self._send(*message, **named)


def watch_outer_send(call: Entry, send: object, watch: Callable[[Any], Any]) -> bool:
    """Have the call ended by the answer that an ASGI middleware further out sends. Returns whether that can be.

    Starlette, Litestar and Connexion answer an exception through their own variable `send`, and hand inward a closure
    over that variable. It belongs to this request alone, and here it is pointed at `watch(send)`.
    """
    cell, task = _outermost_cell(send), None
    with suppress(KeyError, RuntimeError):
        task = sys.modules["asyncio"].current_task()
    if cell is None:
        return False
    cell.cell_contents = watcher = _Send(call, watch(cell.cell_contents))
    if task:  # a traceback can keep the variable until the next garbage collection
        task.add_done_callback(partial(_end, ref(watcher)))
    return True


def _end(watcher: "ref[_Send]", task: object) -> None:
    if alive := watcher():
        alive.end()


def _outermost_cell(send: object) -> CellType | None:
    cell = None
    for _ in range(_MOST_WRAPPERS):
        if isinstance(send, FunctionType) and send.__closure__ and "send" in send.__code__.co_freevars:
            cell = send.__closure__[send.__code__.co_freevars.index("send")]
            send = cell.cell_contents
        elif isinstance(send, partial):
            send = send.keywords.get("send")
        elif isinstance(send, MethodType):
            send = getattr(send.__self__, "__dict__", {}).get("send")
        else:
            break
    return cell
