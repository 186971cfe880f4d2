"""Falcon, under WSGI and ASGI: our middleware goes around the app, and a Falcon component begins the call.

An app's router and its lists of components, sinks and handlers are not documented, so only this module knows them.
"""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from types import ModuleType
from typing import Any

from falcon.inspect import inspect_routes

from forkmeter._auto.patching import replace
from forkmeter._errors import Blocked
from forkmeter._web import asgi, conventions, limit_headers, wsgi
from forkmeter._web.exchange import Exchange, Onward, exchange_of, note_refusal
from forkmeter._web.keys import Routed
from forkmeter._web.names import Names
from forkmeter._web.refusals import refusal_in

_USED = (
    "_ASGI",
    "_error_handlers",
    "_handle_exception",
    "_router",
    "_sink_and_static_routes",
    "_unprepared_middleware",
)


def _carrier(request: Any) -> Any:
    return request.scope if hasattr(request, "scope") else request.env


class _Component:
    """Comes first, so that a refused request costs no other's work. But those may change the path, so a request
    with no route waits for Falcon to route it."""

    def __init__(self, app: Any) -> None:
        self._app = app
        self._names = Names(lambda: [route.path for route in inspect_routes(app)])
        self.layer: Any = None  # our middleware, once the hook has made it

    def _route(self, request: Any) -> str | None:
        if found := self._app._router.find(request.path, req=request):
            return (
                str(found[3]) if len(found) > 3 and found[3] else "/{path}"
            )  # an older kind of custom router
        for matcher, _, is_sink in self._app._sink_and_static_routes:
            if matcher.match(request.path):
                prefix: str = matcher.pattern if is_sink else matcher._prefix
                return prefix.removeprefix("^").rstrip("/") + "/{path}"
        return None

    def _routed(self, request: Any, route: str | None = None) -> Exchange | None:
        """The request's exchange, if the call can now begin."""
        exchange = exchange_of(_carrier(request))
        if exchange is None or not exchange.is_pending:
            return None
        route = route or conventions.ask(self._route, request, "route")
        is_matched = route != conventions.UNMATCHED
        root = request.root_path
        if self._app._ASGI and request.path.startswith(root + "/"):  # then Falcon's route has it already
            root = ""
        exchange.route(root, route if is_matched else None, self._names)
        return exchange if is_matched else None

    def _with_arguments(self, request: Any) -> Routed:
        return Routed(
            request, lambda: (self._app._router.find(request.path, req=request) or (None, None, {}))[2]
        )

    def process_request(self, request: Any, response: Any) -> None:
        if exchange := self._routed(request):
            exchange.begin(self._with_arguments(request))

    def process_resource(self, request: Any, *others: Any) -> None:
        if exchange := self._routed(request, request.uri_template):
            exchange.begin(self._with_arguments(request))

    async def process_request_async(self, request: Any, response: Any) -> None:
        if exchange := self._routed(request):
            await exchange.begin_async(self._with_arguments(request))

    async def process_resource_async(self, request: Any, *others: Any) -> None:
        if exchange := self._routed(request, request.uri_template):
            await exchange.begin_async(self._with_arguments(request))


def _refuse(req: Any, resp: Any, blocked: Blocked, params: object) -> None:
    if resp is None:  # a WebSocket
        raise blocked
    note_refusal(_carrier(req), blocked)
    resp.data, resp.status, headers = conventions.Refusal.of(blocked)
    resp.set_headers(headers)


async def _refuse_async(req: Any, resp: Any, blocked: Blocked, params: object) -> None:
    _refuse(req, resp, blocked, params)


def _ungrouping(original: Callable[..., Any]) -> Callable[..., Any]:
    def _handle_exception(app: Any, req: Any, resp: Any, error: Exception, *rest: Any, **named: Any) -> Any:
        if (blocked := refusal_in(error)) and resp is not None:
            resp.set_headers(limit_headers.of_refusal(blocked))
        return original(app, req, resp, blocked or error, *rest, **named)

    return _handle_exception


def _component_of(app: Any) -> _Component:
    for component in app._unprepared_middleware:
        if type(component) is _Component:
            return component
    if Blocked not in app._error_handlers:
        app.add_error_handler(Blocked, _refuse_async if app._ASGI else _refuse)
    replace(type(app), "_handle_exception", _ungrouping)
    app._unprepared_middleware.insert(0, component := _Component(app))
    app.add_middleware([])
    return component


def attach(app: Any) -> list[object]:
    _component_of(app)
    return []


def _metering_wsgi(original: Callable[..., Iterable[bytes]]) -> Callable[..., Any]:
    def __call__(self: Any, env: Any, start_response: Any) -> Any:
        if (component := _component_of(self)).layer is None:
            component.layer = wsgi.Automatic(partial(original, self))
        return component.layer(env, start_response)

    return __call__


def _metering_asgi(original: Callable[..., Awaitable[None]]) -> Callable[..., Awaitable[None]]:
    # Falcon's test client tells ASGI from WSGI by counting the parameters that are not named `self`.
    async def __call__(self: Any, scope: Any, receive: Any, send: Any) -> None:
        if (component := _component_of(self)).layer is None:
            component.layer = asgi.Automatic(
                partial(original, self), lambda scope: ("", Onward(None, True), None)
            )
        await component.layer(scope, receive, send)

    return __call__


def meter(module: ModuleType) -> None:
    if missing := [name for name in _USED if not hasattr(module.App, name)]:
        raise RuntimeError(f"this release of Falcon has no App.{missing[0]}")
    replace(module.App, "__call__", _metering_asgi if module.App._ASGI else _metering_wsgi)
