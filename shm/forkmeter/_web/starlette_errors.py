"""Keep what lies between our middleware and a Starlette app's views from making a 500 of a refusal.

The refusal still passes the app's middleware as an exception, so that it can roll back or answer in its own way. It is
only noted in the scope, and our middleware replaces a 500 that comes of it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from starlette._utils import is_async_callable
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware.errors import ServerErrorMiddleware
from starlette.middleware.exceptions import ExceptionMiddleware

from forkmeter._errors import Blocked
from forkmeter._web.exchange import note_standing
from forkmeter._web.refusals import ESCAPED, refusal_in

_MOST_WRAPPERS = 100


class _Noting:
    """Lies just inside the app's exception handlers, and gives them a group of refusals as one."""

    def __init__(self, app: Any) -> None:
        self.app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            await self.app(scope, receive, send)
        except Exception as error:
            if scope["type"] != "http" or (blocked := refusal_in(error)) is None:
                raise
            scope[ESCAPED] = blocked
            note_standing(scope, blocked._standing)  # for an answer of the app's own
            raise blocked from None


async def _spare(stack: ServerErrorMiddleware, handler: Any, request: Any, error: Exception) -> Any:
    """The app's handler for any `Exception` is for failures."""
    if blocked := refusal_in(error):
        request.scope[ESCAPED] = blocked
        return stack.error_response(request, error)
    return await (handler if is_async_callable(handler) else partial(run_in_threadpool, handler))(
        request, error
    )


def _built(build: Callable[[], Any]) -> Any:
    guard(stack := build())
    return stack


def guard(app: Any) -> None:
    """`app` is what our middleware wraps, or what a route of that mounts."""
    for depth in range(_MOST_WRAPPERS):
        if isinstance(app, Starlette):
            if app.middleware_stack is None:
                app.build_middleware_stack = partial(_built, app.build_middleware_stack)  # type: ignore[method-assign]
            app = app.middleware_stack
        if isinstance(app, ServerErrorMiddleware):
            if app.handler and getattr(app.handler, "func", None) is not _spare:
                app.handler = partial(_spare, app, app.handler)
        elif isinstance(app, ExceptionMiddleware):
            if (depth or Blocked in app._exception_handlers) and not isinstance(app.app, _Noting):
                app.app = _Noting(app.app)
            return
        if (app := getattr(app, "app", None)) is None:
            return
