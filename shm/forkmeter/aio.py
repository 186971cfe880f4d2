"""Count awaitables and async iterators.

Wrapping one counts nothing. Each `await` or `async for` is one call, which exits exactly once:
on completion, on an error, or on cancellation, which is no error and has the response code `cancelled`.
"""

from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload
from weakref import WeakSet

from forkmeter import _native
from forkmeter._calls.metered import wrap_async_generator
from forkmeter._calls.subscription import Options, Subscription
from forkmeter._calls.waiting import begin_async

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["entry", "metered"]

_T = TypeVar("_T")


def entry(
    resource: str,
    *,
    origin: str | None = None,
    request_code: int | str | None = None,
    inbound: bool = False,
    count: int = 1,
    args: Sequence[object] = (),
    detached: bool = False,
    key: object = None,
) -> AbstractAsyncContextManager[_native.Entry, None]:
    """`forkmeter.entry` for `async with`. Under a queueing rule it awaits its turn."""
    return _AsyncEntry(locals())


class _AsyncEntry:
    def __init__(self, arguments: dict[str, Any]) -> None:
        self._arguments = arguments

    async def __aenter__(self) -> _native.Entry:
        self._call = await begin_async(**self._arguments)
        return self._call

    async def __aexit__(self, *error: Any) -> None:
        self._call.__exit__(*error)


@overload
def metered(
    resource: str, source: Awaitable[_T], **options: "Unpack[Options]"
) -> Coroutine[Any, Any, _T]: ...
@overload
def metered(resource: str, source: AsyncIterable[_T], **options: "Unpack[Options]") -> "_Stream[_T]": ...
def metered(resource: str, source: Any, **options: "Unpack[Options]") -> Any:
    """Wrap an awaitable, giving a coroutine, or an async iterable, giving another.

    The options are `origin`, `request_code`, `inbound`, `count`, `args` and `key`, as for `forkmeter.entry`,
    and `context`, which applies with its `origin` only if the code that awaits is in no context.
    """
    subscription = Subscription(resource, options)
    if isinstance(source, Awaitable):
        return _await(subscription, _Upstream(source))
    if isinstance(source, AsyncIterable):
        return _Stream(subscription, source)
    raise TypeError(f"source must be an awaitable or an async iterable, not {type(source).__name__}")


async def _begin(subscription: Subscription) -> _native.Entry:
    with subscription.place():
        return await begin_async(**subscription.arguments)


class _Upstream(Generic[_T]):
    """Closes a coroutine that never got to start, which would otherwise warn that it was never awaited."""

    def __init__(self, source: Awaitable[_T]) -> None:
        self.source: Awaitable[_T] | None = source

    def __del__(self) -> None:
        if isinstance(self.source, Coroutine):
            self.source.close()


async def _await(subscription: Subscription, upstream: _Upstream[_T]) -> _T:
    with await _begin(subscription) as call, call._branch():
        source, upstream.source = upstream.source, None
        assert source is not None
        return await source


class _Stream(Generic[_T]):
    """Each `async for` subscribes anew, unless `anext()` has begun a subscription for it to go on with."""

    def __init__(self, subscription: Subscription, source: AsyncIterable[_T]) -> None:
        self._own: AsyncGenerator[_T, Any] | None = None
        self._open: WeakSet[AsyncGenerator[_T, Any]] = WeakSet()
        self._subscribe = wrap_async_generator(lambda: _items(source), lambda **_: _begin(subscription))

    def __aiter__(self) -> AsyncGenerator[_T, Any]:
        iterator = self._own or self._subscribe()
        self._open.add(iterator)
        return iterator

    def __anext__(self) -> Awaitable[_T]:
        self._own = self.__aiter__()
        return anext(self._own)

    async def aclose(self) -> None:
        """End the subscriptions that were left unfinished, as `contextlib.aclosing` expects."""
        for iterator in list(self._open):
            await iterator.aclose()


def _items(source: AsyncIterable[_T]) -> AsyncGenerator[_T, Any]:
    iterator = aiter(source)
    return iterator if isinstance(iterator, AsyncGenerator) else (item async for item in iterator)
