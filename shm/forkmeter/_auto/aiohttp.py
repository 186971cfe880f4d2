"""aiohttp's client: each request gets a middleware of ours as its innermost, so each hop is a call.

A request's own middlewares replace the session's, so ours is added in the private method that all requests pass.
"""

import sys
from asyncio import CancelledError
from asyncio import TimeoutError as AsyncTimeoutError
from collections.abc import AsyncIterator, Callable
from inspect import isasyncgen
from types import ModuleType
from typing import Any

from forkmeter._auto import hosts
from forkmeter._auto.patching import replace
from forkmeter._calls.waiting import begin_async
from forkmeter._log import warn_once
from forkmeter._native import Entry
from forkmeter._web import bodies, outbound

_Method = Callable[..., Any]
_NOT_UNDERSTOOD = "some calls of aiohttp are not metered in full: they are not understood"


def _has_timed_out(content: Any) -> bool:
    """The stream keeps no exception. aiohttp's timeout shows in its private timer; the app's is being handled."""
    timer = getattr(content, "_timer", None)
    return getattr(timer, "_cancelled", False) or isinstance(sys.exc_info()[1], AsyncTimeoutError)


def _follow(call: Entry, response: Any) -> None:
    """The call ends when the last byte has arrived, or when the connection is given up."""
    outbound.count_response(call, response.status, response.headers)
    content = response.content

    def end() -> None:
        call.add_traffic(getattr(content, "total_raw_bytes", getattr(content, "total_bytes", 0)))
        # Closing an answer early leaves just this kind of exception.
        has_broken = (error := content.exception()) and type(error).__name__ != "ClientConnectionError"
        if not content.is_eof() and (has_broken or _has_timed_out(content)):
            call.fail()
        call.exit()

    if response.connection is None or response.status == 101 or content.is_eof():
        end()
    else:
        response.connection.add_callback(end)


class _Hops:
    """One request's middleware."""

    call: Entry | None = None
    # Inside the request its own timeout looks like a cancellation, so such a call is ended from outside.
    _cancelled: tuple[Entry, BaseException] | None = None

    def end_cancelled(self, error: BaseException | None = None) -> None:
        if self._cancelled:
            (call, cancellation), self._cancelled = self._cancelled, None
            call._exit_with(error if isinstance(error, AsyncTimeoutError) else cancellation)

    async def __call__(self, request: Any, handler: _Method) -> Any:
        self.end_cancelled()
        try:
            url, headers = request.url, request.headers
            names = hosts.arguments(request.method, url.scheme, url.raw_host, url.port)
            sent = (bodies.length_in(headers.get("Content-Length")) or 0) + outbound.detailed_size(headers)
        except Exception:
            warn_once(_NOT_UNDERSTOOD, with_traceback=True)
            names = None
        if names is None:
            return await handler(request)
        call = await begin_async(**names)
        self.call = None if "Content-Length" in headers else call
        call.add_traffic(0, sent)
        try:
            response = await handler(request)
        except CancelledError as error:
            self._cancelled = call, error
            raise
        except BaseException as error:
            call._exit_with(error)
            raise
        try:
            _follow(call, response)
        except Exception:
            call.exit()
            warn_once(_NOT_UNDERSTOOD, with_traceback=True)
        return response

    async def counted(self, chunks: AsyncIterator[Any]) -> AsyncIterator[Any]:
        async for chunk in chunks:
            yield chunk
            if self.call:
                self.call.add_traffic(0, outbound.size_of(chunk))


def _metering(original: _Method) -> _Method:
    async def _request(session: Any, /, *arguments: Any, **options: Any) -> Any:
        if not hasattr(session, "_middlewares"):
            warn_once(_NOT_UNDERSTOOD)
        if not hasattr(session, "_middlewares") or outbound.is_counted_above():
            return await original(session, *arguments, **options)
        hops, own = _Hops(), options.get("middlewares")
        options["middlewares"] = (*((session._middlewares if own is None else own) or ()), hops)
        if isasyncgen(data := options.get("data")):
            options["data"] = hops.counted(data)
        elif isinstance(data, sys.modules["aiohttp.streams"].StreamReader):  # a body that is passed on
            options["data"] = hops.counted(data.iter_any())
        try:
            return await original(session, *arguments, **options)
        except BaseException as error:
            hops.end_cancelled(error)
            raise
        finally:
            hops.end_cancelled()

    return _request


def meter(module: ModuleType) -> None:
    if not hasattr(module, "ClientMiddlewareType"):
        raise RuntimeError("metering aiohttp's client takes its middlewares, which came with aiohttp 3.12")
    replace(module.ClientSession, "_request", _metering)
