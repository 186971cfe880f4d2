"""Django: each handler gets our middleware before all others, and the setting `MIDDLEWARE` stays as it is.

Django documents neither a handler's chain nor its lists of hooks, so only this module knows them.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from forkmeter._auto.patching import attempt, replace
from forkmeter._web import django_errors
from forkmeter._web.inside import hooked, look_inside
from forkmeter.django import Middleware


class _Automatic(Middleware):
    _is_automatic = True


def is_metered(handler: Any) -> bool:
    if handler._middleware_chain is None:
        return look_inside(getattr(handler, "application", None)).has_adapter
    return any(
        isinstance(getattr(hook, "__self__", None), Middleware) for hook in handler._exception_middleware
    )


def guard(handler: Any) -> None:
    django_errors.guard()


def attach(handler: Any) -> list[object]:
    chain = handler._middleware_chain
    if chain is None:  # such as the one that serves static files, which has no middleware and wraps another
        return look_inside(getattr(handler, "application", None)).explicit
    ours = getattr(chain, "__wrapped__", chain)
    if not isinstance(ours, Middleware):
        ours = _Automatic(chain)
        handler._view_middleware.insert(0, ours.process_view)
        handler._exception_middleware.append(ours.process_exception)
        handler._middleware_chain = ours
    has_options = ours._naming.excludes or ours._naming.read_origin or ours._on_blocked
    return [ours] if has_options else []


def meter(module: ModuleType) -> None:
    def attaching(original: Callable[..., None]) -> Callable[..., None]:
        def load_middleware(handler: Any, *arguments: Any, **named: Any) -> None:
            original(handler, *arguments, **named)
            with attempt("Django"):
                attach(handler)

        return load_middleware

    replace(module.BaseHandler, "load_middleware", attaching)
    hooked.add("django")
