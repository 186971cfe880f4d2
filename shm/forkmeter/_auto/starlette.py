"""Starlette and FastAPI: each app gets our middleware before the user's, as it builds them at its first request."""

from collections.abc import Awaitable, Callable
from functools import partial
from types import ModuleType
from typing import Any

from starlette.middleware.errors import ServerErrorMiddleware

from forkmeter._auto.patching import attempt, replace
from forkmeter._web import starlette_errors
from forkmeter._web.asgi import App, Automatic, Receive, Send
from forkmeter._web.exchange import KEY
from forkmeter._web.inside import hooked
from forkmeter._web.routes import Scope, explicit_in
from forkmeter._web.site import Site
from forkmeter.asgi import Middleware

guard = starlette_errors.guard


class _AtTheRouter:
    """Names a request that had no route until the app's middleware changed its path."""

    def __init__(self, router: Any) -> None:
        self.app: App = router.middleware_stack
        self._layer = Automatic(self.app, site=Site(None, router))

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        return (self._layer if KEY in scope and scope[KEY].is_pending else self.app)(scope, receive, send)


def _metered(app: Any, stack: Any) -> Any:
    with attempt("Starlette"):
        return _insert(app, stack)
    return stack


def _has_ours_first(app: Any) -> bool:
    """Then the user's sees every request, and another would only cost time."""
    first = app.user_middleware[0].cls if app.user_middleware else None
    return first is Middleware and getattr(app, "max_body_size", None) is None


def _insert(app: Any, stack: Any) -> Any:
    # Inside the middleware that answers 500, so that a refusal in a handler can be answered first.
    is_guarded = isinstance(stack, ServerErrorMiddleware)
    inner = stack.app if is_guarded else stack
    if isinstance(inner, Automatic) or _has_ours_first(app):
        return stack
    has_middleware = bool(app.user_middleware) and hasattr(app.router, "middleware_stack")
    if has_middleware and not isinstance(app.router.middleware_stack, _AtTheRouter):
        app.router.middleware_stack = _AtTheRouter(app.router)
    layer = Automatic(inner, site=Site(inner, app), waits_if_unmatched=has_middleware)
    if not is_guarded:
        return layer
    stack.app = layer
    return stack


def _build(build: Callable[[], Any], app: Any) -> Any:
    return _metered(app, build())


def is_metered(app: Any) -> bool:
    return bool(explicit_in(app))


def attach(app: Any) -> list[object]:
    if app.middleware_stack is None:
        app.build_middleware_stack = partial(_build, app.build_middleware_stack, app)
    else:
        app.middleware_stack = _metered(app, app.middleware_stack)
    return explicit_in(app)


def meter(module: ModuleType) -> None:
    kind = module.FastAPI if module.__name__.startswith("fastapi") else module.Starlette
    replace(kind, "build_middleware_stack", lambda build: lambda app: _metered(app, build(app)))
    hooked.add("starlette")
