"""Count subscriptions to a ReactiveX observable: `source.pipe(metered("name"))`.

Rx's schedulers run actions without the `contextvars` of the code that scheduled them. So that the
call tree survives a change of thread, importing this module makes them carry forkmeter's place in
the tree, and nothing else, to each action.
"""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from reactivex import Observable, abc
from reactivex.disposable import Disposable, SingleAssignmentDisposable
from reactivex.observer import ScheduledObserver
from reactivex.scheduler import NewThreadScheduler, ScheduledItem, TimeoutScheduler

from forkmeter import _native
from forkmeter._calls.subscription import Options, Subscription
from forkmeter._errors import Blocked

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["metered"]

_T = TypeVar("_T")


def metered(
    resource: str, *, single: bool = False, **options: "Unpack[Options]"
) -> Callable[[Observable[_T]], Observable[_T]]:
    """An operator that makes each subscription one call, from its start to completion, error or disposal.

    Work upstream, and downstream while an item is delivered, hangs under that call. With `single`, the
    call ends once the first item has been delivered. The other options are those of `forkmeter.aio.metered`.
    """
    subscription = Subscription(resource, options)

    def operator(source: Observable[_T]) -> Observable[_T]:
        def subscribe(observer: abc.ObserverBase[_T], scheduler: abc.SchedulerBase | None = None) -> Any:
            try:
                with subscription.place():
                    call = _native.entry(**subscription.arguments)
            except Blocked as blocked:
                observer.on_error(blocked)
                return Disposable()
            return _Relay(call, observer, single).subscribe_to(source, scheduler)

        return Observable(subscribe)

    return operator


class _Relay(Generic[_T]):
    def __init__(self, call: _native.Entry, observer: abc.ObserverBase[_T], single: bool) -> None:
        self._call, self._observer, self._single = call, observer, single
        self._inside = call.as_parent()
        # What follows the end, such as a retry or the next source of a concat, is the call's sibling.
        self._outside = _native.here()
        self._upstream = SingleAssignmentDisposable()

    def subscribe_to(self, source: Observable[_T], scheduler: abc.SchedulerBase | None) -> abc.DisposableBase:
        try:
            with self._inside:
                self._upstream.disposable = source.subscribe(
                    self.on_next, self.on_error, self.on_completed, scheduler=scheduler
                )
        except BaseException as error:
            self._call.__exit__(type(error), error, None)
            raise
        return Disposable(self.dispose)

    def on_next(self, item: _T) -> None:
        with self._inside:
            self._observer.on_next(item)
        if self._single:
            self._call.exit()

    def on_error(self, error: Exception) -> None:
        self._call.__exit__(type(error), error, None)
        with self._outside:
            self._observer.on_error(error)

    def on_completed(self) -> None:
        self._call.exit()
        with self._outside:
            self._observer.on_completed()

    def dispose(self) -> None:
        self._call.exit()
        self._upstream.dispose()


def _placed(action: Callable[..., Any]) -> Callable[..., Any]:
    place = _native.here()

    def run(*args: Any) -> Any:
        with place:
            return action(*args)

    return run


class _PlacedQueue(list[Callable[..., Any]]):
    def append(self, action: Callable[..., Any]) -> None:
        super().append(_placed(action))


def _carry_place_with_each_event() -> None:
    """observe_on() queues events, and one scheduled action can go on to deliver many."""
    initialise = ScheduledObserver.__init__

    @functools.wraps(initialise)
    def with_placed_queue(self: Any, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        self.queue = _PlacedQueue()

    ScheduledObserver.__init__ = with_placed_queue  # type: ignore[method-assign]


def _carry_place(owner: type, name: str) -> None:
    method = getattr(owner, name)
    position = list(inspect.signature(method).parameters).index("action")

    @functools.wraps(method)
    def carrying(*args: Any, **kwargs: Any) -> Any:
        if "action" in kwargs:
            return method(*args, **kwargs | {"action": _placed(kwargs["action"])})
        return method(*args[:position], _placed(args[position]), *args[position + 1 :], **kwargs)

    setattr(owner, name, carrying)


# Every scheduler that queues its actions, on threads or on the trampoline, makes a ScheduledItem of each.
# Those that run on asyncio keep the context by themselves.
_carry_place(ScheduledItem, "__init__")
_carry_place(TimeoutScheduler, "schedule")
_carry_place(TimeoutScheduler, "schedule_relative")
_carry_place(NewThreadScheduler, "schedule_periodic")
_carry_place_with_each_event()
