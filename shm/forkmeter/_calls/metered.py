"""The `metered` decorator, for each of Python's four kinds of function."""

import functools
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast, overload

from forkmeter._calls.waiting import begin_async
from forkmeter._native import Entry, entry

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Begin = Callable[..., Entry]
_BeginAsync = Callable[..., Awaitable[Entry]]


@overload
def metered(resource: _Function, /) -> _Function: ...
@overload
def metered(
    resource: str | None = None,
    *,
    origin: str | None = None,
    request_code: int | str | None = None,
    inbound: bool = False,
) -> Callable[[_Function], _Function]: ...
def metered(
    resource: Any = None,
    *,
    origin: str | None = None,
    request_code: int | str | None = None,
    inbound: bool = False,
) -> Any:
    """Count each call of a function, coroutine, generator or async generator.

    Without a name, the resource is the function's module and qualified name. A generator's
    call lasts from its first item to its end, and is the parent of other entries only while
    the generator itself is running.
    """
    if callable(resource):
        return metered()(resource)
    check_names(resource, origin, request_code)

    def decorate(function: _Function) -> _Function:
        if isinstance(function, staticmethod | classmethod):
            return cast(_Function, type(function)(decorate(function.__func__)))
        name = (
            resource or f"{function.__module__}.{getattr(function, '__qualname__', type(function).__name__)}"
        )
        wrap = _wrapper_for(function)
        start = begin_async if wrap in (_wrap_coroutine, wrap_async_generator) else entry
        begin = functools.partial(start, name, origin=origin, request_code=request_code, inbound=inbound)
        return cast(_Function, functools.wraps(function)(wrap(function, begin)))

    return decorate


def check_names(resource: object, origin: object, request_code: object) -> None:
    """Fail where a name is written, not later, where it is first used."""
    if not isinstance(resource, str | None) or not isinstance(origin, str | None):
        raise TypeError(f"resource and origin must be str, not {resource!r:.40} and {origin!r:.40}")
    if resource == "":
        raise ValueError("resource must not be empty")
    if not isinstance(request_code, int | str | None) or isinstance(request_code, bool):
        raise TypeError(f"request_code must be an int or a str, not {type(request_code).__name__}")


def _wrapper_for(function: Callable[..., Any]) -> Callable[[Any, Any], Callable[..., Any]]:
    import inspect  # slow to import, and only needed by those who decorate

    for candidate in (function, type(function).__call__):
        if inspect.iscoroutinefunction(candidate):
            return _wrap_coroutine
        if inspect.isgeneratorfunction(candidate):
            return _wrap_generator
        if inspect.isasyncgenfunction(candidate):
            return wrap_async_generator
    return _wrap_function


def _wrap_function(function: Callable[..., Any], begin: _Begin) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with begin(args=args):
            return function(*args, **kwargs)

    return wrapper


def _wrap_coroutine(function: Callable[..., Awaitable[Any]], begin: _BeginAsync) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        with await begin(args=args):
            return await function(*args, **kwargs)

    return wrapper


def _wrap_generator(function: Callable[..., Generator[Any, Any, Any]], begin: _Begin) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with begin(args=args, detached=True) as call:
            return (yield from _Resumed(function(*args, **kwargs), call._branch()))

    return wrapper


class _Resumed(Generator[Any, Any, Any]):
    """A generator that runs on its own branch of the call tree."""

    def __init__(self, generator: Generator[Any, Any, Any], branch: AbstractContextManager[None]) -> None:
        self._generator = generator
        self._branch = branch

    def send(self, value: Any, /) -> Any:
        with self._branch:
            return self._generator.send(value)

    def throw(self, *error: Any) -> Any:
        with self._branch:
            return self._generator.throw(error[1] if len(error) > 1 and error[1] is not None else error[0])

    def close(self) -> None:
        with self._branch:
            self._generator.close()


def wrap_async_generator(
    function: Callable[..., AsyncGenerator[Any, Any]], begin: _BeginAsync
) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        with await begin(args=args, detached=True) as call:
            generator, branch = function(*args, **kwargs), call._branch()
            step = _first_step(generator)
            while True:
                try:
                    with branch:
                        item = await step
                except StopAsyncIteration:
                    return
                try:
                    step = generator.asend((yield item))
                except GeneratorExit:
                    with branch:
                        await generator.aclose()
                    raise
                except BaseException as error:
                    step = generator.athrow(error)

    return wrapper


def _first_step(generator: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Keep the generator from the event loop, which at shutdown would close it while its wrapper does."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda _: None)
    try:
        return generator.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
