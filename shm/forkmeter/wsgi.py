"""Count the requests of any WSGI app."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

from forkmeter._errors import Blocked
from forkmeter._native import Entry, is_detailed, request_entry
from forkmeter._web import bodies, conventions

__all__ = ["Middleware"]

_Environ = dict[str, Any]
_StartResponse = Callable[..., Callable[[bytes], object]]
_App = Callable[[_Environ, Any], Iterable[bytes]]

_ANY_RESOURCE = "wsgi"


class Middleware:
    """Count each request as an inbound call, with its method, status, bytes and duration.

    Args:
        app: The WSGI app.
        resource: Names the request's resource, given its environ; `None` stands for
            `<unmatched>`. Return a route's template and never a raw path. Without it, all
            requests are one resource, `wsgi`.
        origin_header: The header in which callers name themselves.
        origin: Names the caller, given the environ, in place of `origin_header`.
        exclude: Paths that are not counted. One that ends in `*` is a prefix.
        on_blocked: Given the environ and the `Blocked`, returns the WSGI app that answers instead.
    """

    def __init__(
        self,
        app: _App,
        *,
        resource: Callable[[_Environ], str | None] | None = None,
        origin_header: str | None = None,
        origin: Callable[[_Environ], str | None] | None = None,
        exclude: Iterable[str] = (),
        on_blocked: Callable[[_Environ, Blocked], _App] | None = None,
    ) -> None:
        if resource is not None and not callable(resource):
            raise TypeError(f"resource must be a callable of the environ, not {resource!r:.80}")
        self.app = app
        self._on_blocked = on_blocked or _refuse
        self._resource = resource
        self._naming = conventions.Naming(
            origin_header, origin, exclude, lambda key, environ: environ.get(key)
        )

    def __call__(self, environ: _Environ, start_response: _StartResponse) -> Iterable[bytes]:
        naming = self._naming
        if naming.excludes and naming.is_excluded(environ.get("PATH_INFO", "")):
            return self.app(environ, start_response)
        resource = conventions.ask(self._resource, environ, "resource") if self._resource else _ANY_RESOURCE
        method = naming.methods.get(environ.get("REQUEST_METHOD", ""), conventions.OTHER_METHOD)
        try:
            call = request_entry(conventions.CONTEXT, resource, naming.origin(environ), method)
        except Blocked as blocked:
            return self._on_blocked(environ, blocked)(environ, start_response)
        return _Exchange(call, start_response).run(self.app, self._on_blocked, environ)


def _refuse(environ: _Environ, blocked: Blocked) -> _App:
    body, status, headers = conventions.Refusal.of(blocked)

    def refuse(environ: _Environ, start_response: _StartResponse) -> Iterable[bytes]:
        start_response(f"{status} {body.decode()}", headers)
        return [body]

    return refuse


class _Exchange:
    """Watches one request's status, headers and body."""

    __slots__ = ("_call", "_has_sent", "_headers", "_start_response")

    def __init__(self, call: Entry, start_response: _StartResponse) -> None:
        self._call = call
        self._start_response = start_response
        self._has_sent = False
        self._headers: list[tuple[str, str]] = []

    def run(
        self, app: _App, on_blocked: Callable[[_Environ, Blocked], _App], environ: _Environ
    ) -> Iterable[bytes]:
        call = self._call
        if "wsgi.input" in environ:
            environ["wsgi.input"] = bodies.count_input(call, environ, environ["wsgi.input"])
        if is_detailed():
            call.add_traffic(bodies.environ_headers_size(environ))
        try:
            try:
                body = app(environ, self._start)
            except Blocked as blocked:
                # A server lets an answer that has begun be replaced only along with the exception.
                exc_info = [] if call.response_code is None else [sys.exc_info()]
                body = on_blocked(environ, blocked)(
                    environ, lambda *start: self._start(start[0], start[1], *exc_info)
                )
            if type(body) is list or type(body) is tuple:
                call.add_traffic(0, sum(map(len, body)))
                call.exit()
                return body
        except BaseException as error:
            bodies.end_with(call, error, has_sent=self._has_sent)
            raise
        branch = call._suspend()
        if not bodies.is_file(body, environ):
            return bodies.Body(body, call, branch)
        lengths = (value for name, value in self._headers if name.lower() == "content-length")
        bodies.follow_file(call, body, next(lengths, None))
        return body

    def _start(self, status: str, headers: list[tuple[str, str]], *exc_info: Any, **named: Any) -> Any:
        call, self._headers = self._call, headers
        call.response_code = code = status[:3]
        if code >= "500":
            call.fail()
        if is_detailed():
            call.add_traffic(0, bodies.headers_size(headers))
        write = self._start_response(status, headers, *exc_info, **named)

        def counted_write(chunk: bytes) -> object:
            self._has_sent = True
            call.add_traffic(0, len(chunk))
            return write(chunk)

        return counted_write
