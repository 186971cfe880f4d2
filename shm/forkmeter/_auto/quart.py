"""Quart: our middleware goes around `asgi_app`, and the call begins once Quart has matched the route."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from types import ModuleType
from typing import Any

import quart
from quart.ctx import AppContext

from forkmeter._auto.patching import attempt, replace
from forkmeter._errors import Blocked
from forkmeter._web import conventions, limit_headers
from forkmeter._web.asgi import Automatic, Receive, Send
from forkmeter._web.exchange import Onward, exchange_of, note_refusal
from forkmeter._web.names import Names
from forkmeter._web.refusals import handler_in, refusal_in
from forkmeter._web.routes import Scope

_NAME = "forkmeter.auto"


async def _dispatch(
    app: Any, names: Names, dispatch: Callable[..., Awaitable[Any]], *arguments: Any, **named: Any
) -> Any:
    request = quart.request
    exchange = exchange_of(request.scope)
    if exchange is None or not exchange.is_pending:
        return await dispatch(*arguments, **named)
    exchange.route(request.root_path, request.url_rule.rule if request.url_rule else None, names)
    try:
        await exchange.begin_async(request._get_current_object())  # type: ignore[attr-defined]
    except Blocked as blocked:
        # From Quart 0.23, each of these methods takes the context first. Before, they find it themselves.
        context = [each for each in (*arguments, *named.values()) if isinstance(each, AppContext)]
        return await app.finalize_request(*context, await app.handle_user_exception(*context, blocked))
    try:
        return await dispatch(*arguments, **named)
    except asyncio.CancelledError as error:
        exchange.cancellation = error
        raise


async def _refuse(blocked: Blocked) -> Any:
    if quart.has_request_context():
        note_refusal(quart.request.scope, blocked)
    return tuple(conventions.Refusal.of(blocked))


async def _handle_user_exception(app: Any, handle: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
    if (blocked := refusal_in(arguments[-1])) is None or not quart.has_request_context():
        return await handle(*arguments)
    answer = await app.ensure_async(handler_in(app, quart.request, blocked))(blocked)
    return limit_headers.put_refusal(await app.make_response(answer), blocked)


async def _handle_exception(app: Any, handle: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
    if refusal_in(arguments[-1]) is None:
        return await handle(*arguments)
    answer = await app.handle_user_exception(*arguments)
    return await app.finalize_request(*arguments[:-1], answer, from_error_handler=True)


def attach(app: Any) -> list[object]:
    if _NAME not in app.extensions:
        app.error_handler_spec[None][None].setdefault(Blocked, _refuse)
        app.handle_user_exception = partial(_handle_user_exception, app, app.handle_user_exception)
        app.handle_exception = partial(_handle_exception, app, app.handle_exception)
        names = Names(lambda: [rule.rule for rule in app.url_map.iter_rules()])
        app.full_dispatch_request = partial(_dispatch, app, names, app.full_dispatch_request)
        app.extensions[_NAME] = None  # or, once the hook has made it, our middleware
    return []


def meter(module: ModuleType) -> None:
    def metering(original: Callable[..., Awaitable[None]]) -> Callable[..., Awaitable[None]]:
        async def asgi_app(app: Any, scope: Scope, receive: Receive, send: Send) -> None:
            if (layer := app.extensions.get(_NAME)) is None:
                layer = partial(original, app)
                with attempt("Quart"):
                    attach(app)
                    layer = Automatic(layer, lambda scope: ("", Onward(None, True), None))
                app.extensions[_NAME] = layer
            await layer(scope, receive, send)

        return asgi_app

    replace(module.Quart, "asgi_app", metering)
