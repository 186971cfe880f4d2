"""Count the requests of any WSGI app."""

from collections.abc import Callable, Iterable

from forkmeter._errors import Blocked
from forkmeter._web import conventions
from forkmeter._web.wsgi import App as _App
from forkmeter._web.wsgi import Environ as _Environ
from forkmeter._web.wsgi import WsgiLayer as _WsgiLayer

__all__ = ["Middleware"]


class Middleware(_WsgiLayer):
    """Count each request as an inbound call, with its method, status, bytes and duration.

    Args:
        app: The WSGI app.
        resource: Names the request's resource, given its environ; `None` stands for
            `<unmatched>`. Return a route's template and never a raw path. By default it is `wsgi`, or the
            route of a Falcon app inside. Under `forkmeter run`, Flask and Django give theirs too.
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
        naming = conventions.Naming(origin_header, origin, exclude, lambda key, environ: environ.get(key))
        super().__init__(app, naming, resource, on_blocked)
