"""Litestar: our middleware goes around the app's whole handler, and asks its router first.

Litestar documents neither that handler nor the router's methods, so only this module knows them.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from types import ModuleType
from typing import Any, NoReturn

from litestar.exceptions import HTTPException, MethodNotAllowedException
from litestar.utils import normalize_path
from litestar.utils.scope.state import ScopeState

from forkmeter._auto.patching import attempt, replace
from forkmeter._errors import Blocked
from forkmeter._web.asgi import Automatic
from forkmeter._web.exchange import Onward
from forkmeter._web.inside import Inside, Layer, look_inside
from forkmeter._web.names import Names
from forkmeter._web.routes import Scope
from forkmeter._web.site import Found, Site


@lru_cache(maxsize=64)
def _names_of(app: Any) -> Names:
    return Names(lambda: [route.path_format for route in app.routes])


def _path(root: str, scope: Scope) -> str:
    return normalize_path(scope["path"].split(root, 1)[-1] if root else scope["path"])


def arguments(scope: Scope) -> dict[str, object]:
    with suppress(HTTPException):
        path = _path(scope.get("root_path", ""), scope)
        return dict(
            scope.get("path_params") or scope["app"].asgi_router.handle_routing(path, scope["method"])[3]
        )
    return {}


class _Router:
    def __init__(self, app: Any) -> None:
        self._app = app
        self._seen: dict[int, tuple[object, Inside]] = {}

    def route(self, scope: Scope) -> Found:
        root = scope.get("root_path", "")
        return root, self._below(root, scope), _names_of(self._app)

    def _below(self, root: str, scope: Scope) -> str | Onward:
        path = _path(root, scope)
        route = partial(self._app.asgi_router.handle_routing, path=path)
        try:
            stack, handler, rest, _, template = route(method=scope["method"])
        except MethodNotAllowedException:  # it is still that route, and Litestar gives each an OPTIONS
            with suppress(HTTPException):
                return self._unhandled(route(method="OPTIONS")[4])
            return self._unhandled(None)
        except HTTPException:
            return self._unhandled(None)
        if id(stack) not in self._seen:
            self._seen[id(stack)] = stack, self._inside(stack, handler)
        inside = self._seen[id(stack)][1]
        waits, explicit = inside.has_adapter, inside.explicit
        if getattr(handler, "is_mount", False):
            mount = path.rstrip("/").removesuffix(rest.rstrip("/"))
            return Onward(mount + "/{path}", waits, "", mount, explicit)
        return Onward(template, True, explicit=explicit) if waits else template

    def _unhandled(self, route: str | None) -> Onward:
        """Litestar runs no middleware for a 404 or a 405, but the options of the user's still hold."""
        return Onward(route, bool(self._explicit), explicit=self._explicit)

    @cached_property
    def _explicit(self) -> list[object]:
        listed = ((each, getattr(each, "middleware", each)) for each in self._app.middleware)
        return [make(app=None) for make, kind in listed if isinstance(kind, type) and issubclass(kind, Layer)]

    def _inside(self, stack: object, handler: Any) -> Inside:
        explicit = look_inside(stack, around=[self._app]).explicit
        app = handler.fn if hasattr(handler, "is_mount") else None
        mounted = look_inside(app, around=[self._app], meters_all=True)
        return Inside(mounted.has_framework, explicit + mounted.explicit)


def route_within(scope: Scope) -> Found | None:
    """For middleware that Litestar runs after routing."""
    if (handler := scope.get("route_handler")) is None or getattr(handler, "is_mount", False):
        return None
    handlers: Any = ScopeState.from_scope(scope).exception_handlers  # type: ignore[arg-type]
    handlers.setdefault(Blocked, _pass_on)
    return scope.get("root_path", ""), scope["path_template"], _names_of(scope["app"])


def _pass_on(request: object, blocked: Blocked) -> NoReturn:
    """To our middleware, in place of a 500."""
    raise blocked


def attach(app: Any) -> list[object]:
    if not isinstance(app.asgi_handler, Automatic):
        app.exception_handlers.setdefault(Blocked, _pass_on)
        # The site is empty, since what is inside depends on the route.
        app.asgi_handler = Automatic(app.asgi_handler, _Router(app).route, site=Site(None))
    return []


def meter(module: ModuleType) -> None:
    def attaching(original: Callable[..., None]) -> Callable[..., None]:
        def __init__(app: Any, *arguments: Any, **named: Any) -> None:
            original(app, *arguments, **named)
            with attempt("Litestar"):
                attach(app)

        return __init__

    replace(module.Litestar, "__init__", attaching)
