"""Count the HTTP requests of any ASGI app, by route if its framework is one that forkmeter knows."""

from collections.abc import Callable, Iterable

from forkmeter._errors import Blocked
from forkmeter._native import find_header
from forkmeter._web import conventions
from forkmeter._web.asgi import App as _App
from forkmeter._web.asgi import AsgiLayer as _AsgiLayer
from forkmeter._web.routes import Scope

__all__ = ["Middleware"]


class Middleware(_AsgiLayer):
    """Count each request as an inbound call. WebSockets and lifespan events pass through uncounted.

    Args:
        app: The ASGI app.
        resource: Names the request's resource, given its scope; `None` stands for `<unmatched>`.
            By default it is the framework's route, such as `/orders/{id}`, or else `asgi`.
            Django and Flask give their routes only under `forkmeter run`, or with their own adapters.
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
        naming = conventions.Naming(origin_header, origin, exclude, _read_header, _header_key)
        super().__init__(app, naming, resource, on_blocked)


def _header_key(header: str) -> bytes:
    return header.lower().encode()


def _read_header(key: bytes, scope: Scope) -> str:
    return (find_header(scope.get("headers", ()), key) or b"").decode("latin-1")
