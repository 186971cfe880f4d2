"""Count subscriptions to a ReactiveX observable: `source.pipe(metered("name"))`."""

from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any, TypeVar

from reactivex import Observable, abc
from reactivex.disposable import Disposable, SingleAssignmentDisposable

from forkmeter import _native
from forkmeter._calls.rx_schedulers import carry_places, placed, serving
from forkmeter._calls.subscription import Options, Subscription
from forkmeter._errors import Blocked
from forkmeter._segment import attach

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["metered"]

_T = TypeVar("_T")

# An operator that is made inside flat_map() comes too late to patch the scheduler that led to it.
attach.upon_use.append(carry_places)


def metered(
    resource: str, *, single: bool = False, **options: "Unpack[Options]"
) -> Callable[[Observable[_T]], Observable[_T]]:
    """An operator that makes each subscription one call, from its start to completion, error or disposal.

    Work upstream, and downstream while an item is delivered, hangs under that call. With `single`, the
    call ends once the first item has been delivered. The other options are those of `forkmeter.aio.metered`.

    From the process's first operator or recorded call on, Rx's schedulers carry the place in the call tree.
    """
    subscription = Subscription(resource, options)
    carry_places()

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


class _Relay(abc.ObserverBase[_T]):
    def __init__(self, call: _native.Entry, observer: abc.ObserverBase[_T], single: bool) -> None:
        self._call, self._observer, self._single = call, observer, single
        self._inside = call.as_parent()
        # What follows the end, such as a retry or the next source of a concat, is the call's sibling.
        self._outside = placed(lambda end, *args: end(*args))
        self._upstream = SingleAssignmentDisposable()
        self._has_answered = False

    def subscribe_to(self, source: Observable[_T], scheduler: abc.SchedulerBase | None) -> abc.DisposableBase:
        with serving(self._call), self._inside:
            self._upstream.disposable = source.subscribe(self, scheduler=scheduler)
        return Disposable(self.dispose)

    def on_next(self, item: _T) -> None:
        self._has_answered = True
        with self._inside:
            self._observer.on_next(item)
        if self._single:
            self._call.exit()

    def on_error(self, error: Exception) -> None:
        self._call.__exit__(type(error), error, None)
        self._outside(self._observer.on_error, error)

    def on_completed(self) -> None:
        self._call.exit()
        self._outside(self._observer.on_completed)

    def dispose(self) -> None:
        # After an item it is `take` or `first` that has had enough. Before any, it is `timeout` giving up.
        if self._has_answered:
            self._call.exit()
        else:
            self._call._exit_with(CancelledError())
        self._upstream.dispose()
