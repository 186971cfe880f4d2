"""Connexion 3: our middleware goes before Connexion's, and asks the Starlette routers that those keep.

So an operation has one name under `FlaskApp` and `AsyncApp`, also when validation or security answers for it.
"""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, NoReturn

from starlette.middleware.errors import ServerErrorMiddleware
from starlette.routing import Router

from forkmeter._auto.patching import attempt, replace
from forkmeter._errors import Blocked
from forkmeter._web.asgi import Automatic
from forkmeter._web.exchange import Onward
from forkmeter._web.inside import look_inside
from forkmeter._web.names import Names
from forkmeter._web.routes import Routes, Scope
from forkmeter._web.site import Found, below


class _Routers:
    def __init__(self, stack: list[Any]) -> None:
        routers = (getattr(each, "router", None) for each in stack)
        self._routes = [Routes(router, is_above_us=True) for router in routers if isinstance(router, Router)]
        self._names = Names(lambda: [each for routes in self._routes for each in routes.templates()])
        self._has_app = look_inside(stack[-1], meters_all=True).has_framework

    def route(self, scope: Scope) -> Found:
        root, path = below(scope.get("root_path"), scope["path"])
        for routes in self._routes:
            found = routes.template(path, scope)
            if route := found.route if isinstance(found, Onward) else found:
                return root, route, self._names
        # The app may have routes that are in no specification.
        return root, Onward(None, self._has_app), self._names


def _routers_of(app: Any) -> _Routers:
    if "_forkmeter_routers" not in vars(app):
        app._forkmeter_routers = _Routers(app.middleware_stack)
    routers: _Routers = app._forkmeter_routers
    return routers


def route_within(scope: Scope) -> Found | None:
    """For middleware that was added to Connexion's."""
    return _routers_of(scope["app"]).route(scope)


def arguments(scope: Scope) -> dict[str, object]:
    path = below(scope.get("root_path"), scope["path"])[1]
    found = (routes.arguments(path, scope) for routes in _routers_of(scope["app"])._routes)
    return scope.get("path_params") or next(filter(None, found), {})


def _pass_on(request: object, blocked: Blocked) -> NoReturn:
    raise blocked


def _meter_stack(stack: list[Any]) -> Any:
    """Returns the outermost middleware."""
    first = stack[0]
    is_guarded = isinstance(first, ServerErrorMiddleware)
    inner = first.app if is_guarded else first
    if isinstance(inner, Automatic):
        return first
    layer = Automatic(inner, _Routers(stack).route)
    if not is_guarded:
        return layer
    first.app = layer
    return first


def _build(build: Callable[[], tuple[Any, list[Any]]], middleware: Any) -> tuple[Any, list[Any]]:
    with attempt("Connexion"):
        middleware.error_handlers.insert(0, (Blocked, _pass_on))
    built = build()
    with attempt("Connexion"):
        return _meter_stack(built[1]), built[1]
    return built


def attach(app: Any) -> list[object]:
    middleware = getattr(app, "middleware", app)
    if middleware.middleware_stack is None:
        middleware._build_middleware_stack = partial(_build, middleware._build_middleware_stack, middleware)
    elif not isinstance(middleware.app, Automatic):
        middleware.app = _meter_stack(middleware.middleware_stack)
    return look_inside(middleware.app, around=[app, middleware]).explicit


def meter(module: ModuleType) -> None:
    replace(
        module.ConnexionMiddleware,
        "_build_middleware_stack",
        lambda build: lambda middleware: _build(partial(build, middleware), middleware),
    )
