"""Count the HTTP requests of any ASGI app. Under FastAPI and Starlette, the resource is the route."""

import os
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any

from forkmeter import _bodies, _http
from forkmeter._native import Entry, is_detailed, request_entry
from forkmeter._routes import Routes, Scope, find_router

__all__ = ["Middleware"]

_Message = MutableMapping[str, Any]
_Receive = Callable[[], Awaitable[_Message]]
_Send = Callable[[_Message], Awaitable[None]]
_App = Callable[[Any, Any, Any], Awaitable[None]]

_ANY_RESOURCE = "asgi"
_COUNTED = "forkmeter.counted"


class Middleware:
    """Count each request as an inbound call. WebSockets and lifespan events pass through uncounted.

    Args:
        app: The ASGI app.
        resource: Names the request's resource, given its scope; `None` stands for `<unmatched>`.
            By default it is the Starlette or FastAPI route, such as `/orders/{id}`, or else `asgi`.
        origin_header: The header in which callers name themselves.
        origin: Names the caller, given the scope, in place of `origin_header`.
        exclude: Paths that are not counted. One that ends in `*` is a prefix.
    """

    def __init__(
        self,
        app: _App,
        *,
        resource: Callable[[Scope], str | None] | None = None,
        origin_header: str | None = None,
        origin: Callable[[Scope], str | None] | None = None,
        exclude: Iterable[str] = (),
    ) -> None:
        if resource is not None and not callable(resource):
            raise TypeError(f"resource must be a callable of the scope, not {resource!r:.80}")
        self.app = app
        self._resource = resource or self._route
        self._naming = _http.Naming(origin_header, origin, exclude, _header_reader)
        self._router = find_router(app)
        self._root: str = getattr(
            self._router, "root_path", ""
        )  # FastAPI's own, if it is wrapped from outside
        self._routes: Routes | None = None

    def _route(self, scope: Scope) -> str | None:
        # Inside a mounted app, start again from the outermost router, so that the mount's path is a template too.
        router = scope.get("router") or self._router or find_router(scope.get("app"))
        if router is None:
            return _ANY_RESOURCE
        if self._routes is None or self._routes.router is not router:
            self._routes = Routes(router)
        if not (self._root or scope.get("root_path")):
            return self._routes.template(scope["path"], scope)
        root, path = self._split(scope)
        template = self._routes.template(path, scope)
        return template and root + template

    def _split(self, scope: Scope) -> tuple[str, str]:
        """The app's root path, and the path below it."""
        root = scope.get("app_root_path", self._root or scope.get("root_path"))
        path = scope["path"]
        if root and (path == root or path.startswith(root + "/")):
            return root, path[len(root) :]
        return root or "", path

    async def __call__(self, scope: Scope, receive: _Receive, send: _Send) -> None:
        naming = self._naming
        if (
            scope["type"] != "http"
            or _COUNTED in scope
            or (naming.excludes and naming.is_excluded(self._split(scope)[1]))
        ):
            await self.app(scope, receive, send)
            return
        method = scope["method"]
        call = request_entry(
            _http.CONTEXT,
            _http.ask(self._resource, scope, "resource", _http.UNMATCHED),
            naming.origin(scope) if naming.read_origin else "",
            naming.methods.get(method, _http.OTHER_METHOD),
        )
        is_counted = method != "GET" and _count_declared_body(call, scope)
        if detailed := is_detailed():
            call.add_traffic(_bodies.headers_size(scope["headers"]))
        client_left = False

        async def watched_receive() -> _Message:
            nonlocal client_left
            message = await receive()
            client_left = client_left or message["type"] == "http.disconnect"
            if not is_counted:
                call.add_traffic(len(message.get("body") or b""))
            return message

        async def watched_send(message: _Message) -> None:
            nonlocal client_left
            kind = message["type"]
            if kind == "http.response.body":
                if method != "HEAD":
                    call.add_traffic(0, len(message.get("body") or b""))
                if not message.get("more_body"):
                    call.exit()  # before any background task
            elif kind == "http.response.start":
                call.response_code = status = message["status"]
                if status >= 500:
                    call.fail()
                if detailed:
                    message["headers"] = headers = list(message.get("headers", ()))
                    call.add_traffic(0, _bodies.headers_size(headers))
            elif kind == "http.response.pathsend":
                call.add_traffic(0, os.path.getsize(message["path"]))
            try:
                await send(message)
            except OSError:
                client_left = True
                raise

        scope[_COUNTED] = True
        try:
            await self.app(scope, watched_receive, watched_send)
        except BaseException as error:
            if not client_left:
                _bodies.end_with(call, error, has_sent=call.response_code is not None)
            raise
        finally:
            call.exit()
            scope.pop(_COUNTED, None)


def _header(scope: Scope, wanted: bytes) -> bytes | None:
    for name, value in scope["headers"]:
        if name == wanted:
            return bytes(value)
    return None


def _header_reader(header: str) -> Callable[[Scope], str | None]:
    name = header.lower().encode()
    return lambda scope: (_header(scope, name) or b"").decode("latin-1")


def _count_declared_body(call: Entry, scope: Scope) -> bool:
    declared = _bodies.length_in(_header(scope, b"content-length"))
    if declared is None or declared > _bodies.TRUSTED_LENGTH:
        return False
    call.add_traffic(declared)
    return True
