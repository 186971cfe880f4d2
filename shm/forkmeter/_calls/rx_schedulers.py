"""Carry the place in the call tree across ReactiveX's schedulers, which drop `contextvars`.

Rx has no hook for this, and an operator cannot see the schedulers that its neighbours were given. So this
module, and no other, patches Rx. Work that is scheduled outside any call or context is passed on as it is.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from reactivex.observer import ScheduledObserver
from reactivex.scheduler import NewThreadScheduler, ScheduledItem, TimeoutScheduler

from forkmeter import _native

_Action = Callable[..., Any]

# Inside a placed action even the tree's root must be carried: the thread itself may be in some other call.
_is_placed = ContextVar("forkmeter.rx.is_placed", default=False)
# The subscriptions on whose behalf work is being scheduled. Rx tells them only of an `Exception`.
_served: ContextVar[tuple[_native.Entry, ...]] = ContextVar("forkmeter.rx.served", default=())


@contextmanager
def serving(call: _native.Entry) -> Iterator[None]:
    """End the call if this block fails, or if work that it schedules is interrupted, as by `gevent.Timeout`."""
    token = _served.set((*_served.get(), call))
    try:
        yield
    except BaseException as error:
        call._exit_with(error)
        raise
    finally:
        _served.reset(token)


def placed(action: _Action) -> _Action:
    """The action, made to run at the present place in the tree from wherever it is called."""
    place, calls = _native.here(), _served.get()

    def run(*args: Any) -> Any:
        token, served = _is_placed.set(True), _served.set(calls)
        try:
            with place:
                return action(*args)
        except BaseException as error:
            for call in () if isinstance(error, Exception) else reversed(calls):
                call._exit_with(error)
            raise
        finally:
            _served.reset(served)
            _is_placed.reset(token)

    return run


def _has_place() -> bool:
    return _native.is_in_context() or _is_placed.get()


class _Events(list[_Action]):
    """The queue of observe_on(). One scheduled action delivers many events, and must not lend them its place."""

    _carries = False

    def append(self, event: _Action) -> None:
        self._carries = self._carries or _has_place()
        super().append(placed(event) if self._carries else event)


def _carry_through(owner: type, name: str) -> None:
    method = getattr(owner, name)
    position = list(inspect.signature(method).parameters).index("action")

    @functools.wraps(method)
    def carrying(*args: Any, **kwargs: Any) -> Any:
        if not _has_place():
            return method(*args, **kwargs)
        if "action" in kwargs:
            return method(*args, **kwargs | {"action": placed(kwargs["action"])})
        return method(*args[:position], placed(args[position]), *args[position + 1 :], **kwargs)

    setattr(owner, name, carrying)


@functools.cache
def carry_places() -> None:
    """Threads that race to be first may each patch, which only carries the same place twice."""
    # Schedulers that queue their actions make a ScheduledItem of each. Those on asyncio keep the context.
    _carry_through(ScheduledItem, "__init__")
    _carry_through(TimeoutScheduler, "schedule")
    _carry_through(TimeoutScheduler, "schedule_relative")
    _carry_through(NewThreadScheduler, "schedule_periodic")
    initialise = ScheduledObserver.__init__

    @functools.wraps(initialise)
    def with_events(self: Any, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        self.queue = _Events()

    ScheduledObserver.__init__ = with_events  # type: ignore[method-assign]
