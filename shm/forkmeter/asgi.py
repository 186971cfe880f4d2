"""Count the HTTP requests of any ASGI app. Under FastAPI and Starlette, the resource is the route."""

import os
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any

from forkmeter._calls.waiting import admitted
from forkmeter._errors import Blocked
from forkmeter._native import Entry, find_header, is_detailed, request_entry, watch_send
from forkmeter._web import bodies, conventions
from forkmeter._web.routes import IN_A_ROUTER, Scope, Site

__all__ = ["Middleware"]

_Message = MutableMapping[str, Any]
_Receive = Callable[[], Awaitable[_Message]]
_Send = Callable[[_Message], Awaitable[None]]
_App = Callable[[Any, Any, Any], Awaitable[None]]

_COUNTED = "forkmeter.counted"
_PATHSEND = "http.response.pathsend"
# What Starlette and uvicorn raise when the client has gone. By name, since neither need be installed.
_CLIENT_LEFT = ("ClientDisconnect", "ClientDisconnected")


class Middleware:
    """Count each request as an inbound call. WebSockets and lifespan events pass through uncounted.

    Args:
        app: The ASGI app.
        resource: Names the request's resource, given its scope; `None` stands for `<unmatched>`.
            By default it is the Starlette or FastAPI route, such as `/orders/{id}`, or else `asgi`.
        origin_header: The header in which callers name themselves.
        origin: Names the caller, given the scope, in place of `origin_header`.
        exclude: Paths that are not counted. One that ends in `*` is a prefix.
        on_blocked: Given the scope and the `Blocked`, returns the ASGI app that answers instead,
            such as a Starlette response.
    """

    def __init__(
        self,
        app: _App,
        *,
        resource: Callable[[Scope], str | None] | None = None,
        origin_header: str | None = None,
        origin: Callable[[Scope], str | None] | None = None,
        exclude: Iterable[str] = (),
        on_blocked: Callable[[Scope, Blocked], _App] | None = None,
    ) -> None:
        if resource is not None and not callable(resource):
            raise TypeError(f"resource must be a callable of the scope, not {resource!r:.80}")
        self.app = app
        self._on_blocked = on_blocked or _refuse
        self._site = Site(app)
        self._resource = resource or self._site.route
        self._naming = conventions.Naming(origin_header, origin, exclude, _read_header, _header_key)

    async def __call__(self, scope: Scope, receive: _Receive, send: _Send) -> None:
        naming = self._naming
        if (
            scope["type"] != "http"
            or _COUNTED in scope
            or (naming.excludes and naming.is_excluded(self._site.split(scope)[1]))
        ):
            await self.app(scope, receive, send)
            return
        method = scope["method"]
        if (routes := self._site.rootless) and IN_A_ROUTER not in scope and not scope.get("root_path"):
            resource = routes.template(scope["path"], scope) or conventions.UNMATCHED
        else:
            resource = conventions.ask(self._resource, scope, "resource")
        origin = naming.origin(scope) if naming.read_origin else ""
        code = naming.methods.get(method, conventions.OTHER_METHOD)
        try:
            call = request_entry(conventions.CONTEXT, resource, origin, code, True)
            if call._resume():
                await admitted(call)
        except Blocked as blocked:
            await self._on_blocked(scope, blocked)(scope, receive, send)
            return
        headers = scope["headers"]
        if (length := find_header(headers, b"content-length")) or method != "GET":
            receive = _count_input(call, length, receive)
        send = watch_send(call, send, method != "HEAD")
        if detailed := is_detailed():
            call.add_traffic(bodies.headers_size(headers))
        if detailed or _PATHSEND in (scope.get("extensions") or ()):
            send = _count_extras(call, send, detailed)

        scope[_COUNTED] = True
        try:
            try:
                await self.app(scope, receive, send)
            except Blocked as blocked:
                if call.response_code is not None:
                    raise
                await self._on_blocked(scope, blocked)(scope, receive, send)
        except BaseException as error:
            if not any(kind.__name__ in _CLIENT_LEFT for kind in type(error).__mro__):
                bodies.end_with(call, error, has_sent=call.response_code is not None)
            raise
        finally:
            call.exit()
            scope.pop(_COUNTED, None)


def _refuse(scope: Scope, blocked: Blocked) -> _App:
    body, status, headers = conventions.Refusal.of(blocked)

    async def refuse(scope: Scope, receive: _Receive, send: _Send) -> None:
        encoded = [(name.lower().encode(), value.encode()) for name, value in headers]
        await send({"type": "http.response.start", "status": status, "headers": encoded})
        await send({"type": "http.response.body", "body": body})

    return refuse


def _header_key(header: str) -> bytes:
    return header.lower().encode()


def _read_header(key: bytes, scope: Scope) -> str:
    return (find_header(scope["headers"], key) or b"").decode("latin-1")


def _count_input(call: Entry, content_length: bytes | None, receive: _Receive) -> _Receive:
    declared = bodies.length_in(content_length)
    if declared is not None and declared <= bodies.TRUSTED_LENGTH:
        call.add_traffic(declared)
        return receive

    async def counted_receive() -> _Message:
        message = await receive()
        call.add_traffic(len(message.get("body") or b""))
        return message

    return counted_receive


def _count_extras(call: Entry, send: _Send, detailed: bool) -> _Send:
    """Headers, and files that the server sends by itself."""

    async def counted_send(message: _Message) -> None:
        if message["type"] == _PATHSEND:
            call.add_traffic(0, os.path.getsize(message["path"]))
        elif message["type"] == "http.response.start" and detailed:
            message["headers"] = headers = list(message.get("headers", ()))
            call.add_traffic(0, bodies.headers_size(headers))
        await send(message)

    return counted_send
