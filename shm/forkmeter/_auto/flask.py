"""Flask: each app gets the extension as it first makes a request's context."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from forkmeter._auto.patching import attempt, replace
from forkmeter._web.inside import hooked
from forkmeter.flask import Forkmeter, _guard

_NAME = "forkmeter.auto"


class _Automatic(Forkmeter):
    _is_automatic = True


def is_metered(app: Any) -> bool:
    return "forkmeter" in app.extensions or _NAME in app.extensions


def guard(app: Any) -> None:
    _guard(app)


def attach(app: Any) -> list[object]:
    if "forkmeter" in app.extensions:
        return [app.extensions["forkmeter"]]
    if _NAME not in app.extensions:
        _Automatic()._attach(app, _NAME)
    return []


def meter(module: ModuleType) -> None:
    if not hasattr(module.Flask, "ensure_sync"):
        raise RuntimeError("forkmeter needs Flask 2.0 or later")

    def attaching(original: Callable[..., Any]) -> Callable[..., Any]:
        def request_context(app: Any, environ: Any) -> Any:
            if _NAME not in app.extensions:
                with attempt("Flask"):
                    attach(app)
                app.extensions.setdefault(_NAME, None)
            return original(app, environ)

        return request_context

    replace(module.Flask, "request_context", attaching)
    hooked.add("flask")
