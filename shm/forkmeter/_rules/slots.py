"""The slot chain: the built-in steps of an entry, and the ones that an app adds."""

import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple

from forkmeter import _native
from forkmeter._errors import Blocked
from forkmeter._log import warn_once


class Link(NamedTuple):
    order: int
    name: str
    slot: object = None  # None for a built-in one


class Names(NamedTuple):
    resource: str
    origin: str
    context: str
    request_code: int | str
    inbound: bool


# Sentinel's orders. The first three are fused in C and count whatever the others decide.
_BUILT_IN = (
    Link(-10_000, "node selector"),
    Link(-9000, "cluster builder"),
    Link(-7000, "statistics"),
    Link(-6000, "authority"),
    Link(-5000, "system"),
    Link(-3000, "param"),  # and quotas, just before
    Link(-2000, "flow"),
    Link(-1000, "degrade"),
)

added: list[Link] = []
_running: list[None] = []  # an item for each hook that is running, on any thread


class NodeFigures(NamedTuple):
    """A resource's calls in all workers: those in flight, and those of the second and minute windows."""

    in_flight: int
    passed: int
    blocked: int
    finished: int
    errors: int
    average_ms: float
    minute_passed: int
    minute_blocked: int
    minute_errors: int


class Call:
    """What a slot is shown. Its `entry` and `exit` get the same object, and may keep attributes on it.

    `outcome` is `None` until the exit, and then `finished`, `blocked` (by a later slot) or `abandoned`.
    """

    def __init__(self, names: Names, count: int, args: Sequence[object] | None) -> None:
        self.resource, self.origin, self.context, self.request_code, self.inbound = names
        self.count = count
        self.args = args or ()
        self.outcome: str | None = None
        self.seconds = 0.0
        self.failed = False
        self.response_code: int | str | None = None

    @property
    def node(self) -> NodeFigures:
        """Read afresh each time, in time proportional to the resource's series."""
        in_flight, second, minute = _native.node_figures(self.resource)
        average_ms = second.microseconds / second.finished / 1000 if second.finished else 0.0
        return NodeFigures(in_flight, *second[:4], average_ms, minute.passed, minute.blocked, minute.failed)


def add_slot(slot: object, order: int = 0) -> None:
    """Put a slot into this process's chain. Adding it again moves it.

    A slot has `entry(call)`, `exit(call)` or both. `entry` may raise `Blocked("a kind")` to refuse the
    call. Any other exception is logged once, and the call goes on. Lower orders run first: see `slots`.
    """
    if isinstance(slot, type) or not any(callable(getattr(slot, hook, None)) for hook in ("entry", "exit")):
        raise TypeError(f"a slot must be an object with entry(call) or exit(call), not {slot!r:.80}")
    if not isinstance(order, int):
        raise TypeError(f"order must be an int, not {type(order).__name__}")
    added[:] = [*(link for link in added if link.slot is not slot), Link(order, type(slot).__name__, slot)]
    if _native.attached():
        _native.refresh()


def chain() -> list[Link]:
    return sorted([*_BUILT_IN, *added], key=lambda link: link.order)


def slots() -> list[tuple[int, str]]:
    """This process's chain, as each slot's order and name. The first to refuse a call wins."""
    return [(link.order, link.name) for link in chain()]


def _run_hook(link: Link, name: str, call: Call) -> None:
    _running.append(None)
    try:
        if hook := getattr(link.slot, name, None):
            hook(call)
    except Exception as error:
        if isinstance(error, Blocked) and name == "entry":
            error.resource = error.resource or call.resource
            raise
        warn_once(
            f"{link.name}.{name} raised {type(error).__name__}; calls go on without it", with_traceback=True
        )
    finally:
        _running.pop()


def _is_inside_a_hook() -> bool:
    """By the stack, which unlike a thread-local is also right for greenlets."""
    frame: FrameType | None = sys._getframe() if _running else None
    while frame and frame.f_code is not _run_hook.__code__:
        frame = frame.f_back
    return frame is not None


def run(link: Link, names: Names, count: int, args: Sequence[object] | None) -> Callable[..., None] | None:
    """Run a slot's entry hook, and return what to call at the exit. Entries made by hooks skip added slots."""
    if _is_inside_a_hook():
        return None
    call = Call(names, count, args)
    _run_hook(link, "entry", call)

    def on_exit(*ending: Any) -> None:
        call.outcome, call.seconds, call.failed, call.response_code = ending
        _run_hook(link, "exit", call)

    return on_exit if hasattr(link.slot, "exit") else None
