"""Read a quota's key from a request, as `_rules/quota_keys.py` asks.

An adapter hands over what it has at no cost: an environ, a scope, or the framework's own request. Where that does not
tell the route's arguments, it is wrapped in a `Routed`.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

from forkmeter._log import warn_once
from forkmeter._native import find_header
from forkmeter._rules import quota_keys
from forkmeter._rules.quota_keys import Standing
from forkmeter._web.conventions import BEFORE_PROXY_FIX, environ_key
from forkmeter._web.exchange import FROM_ASGI, KEY, exchange_of, note_standing

# FastAPI, Litestar and Connexion give a view no request unless it asks. So once the decorator's module has been
# imported, the ASGI middleware keeps the scope here.
DECORATORS = "forkmeter.quota"
current_scope: ContextVar[Any] = ContextVar("forkmeter.scope")

# Where each framework's request has its environ or its scope.
_CARRIED_AS = {
    "django.http.request.HttpRequest": "META",
    "falcon.asgi.request.Request": "scope",
    "falcon.request.Request": "env",
    "litestar.connection.base.ASGIConnection": "scope",
    "quart.wrappers.base.BaseRequestWebsocket": "scope",
    "rest_framework.request.Request": "META",
    "starlette.requests.HTTPConnection": "scope",
    "werkzeug.wrappers.request.Request": "environ",
}


class Routed(NamedTuple):
    request: Any
    arguments: Callable[[], Mapping[str, object]]


@cache
def _way_to_carrier(kind: type) -> Callable[[Any], Any] | None:
    if kind is Routed:
        return lambda routed: _carrier(routed.request)
    names = (f"{base.__module__}.{base.__qualname__}" for base in kind.__mro__)
    return next((attrgetter(_CARRIED_AS[name]) for name in names if name in _CARRIED_AS), None)


def _carrier(request: Any) -> Any:
    """Its environ or its scope."""
    kind: type = type(request)
    return way(request) if (way := _way_to_carrier(kind)) else request


def _is_scope(carrier: Mapping[str, Any]) -> bool:
    return "REQUEST_METHOD" not in carrier


def _arguments(request: Any) -> Mapping[str, object]:
    if type(request) is Routed:
        return request.arguments()
    if hasattr(request, "view_args"):  # those of a mount come first
        return {**_carrier(request).get(FROM_ASGI, {}).get("path_params", {}), **(request.view_args or {})}
    if match := getattr(request, "resolver_match", None):
        return {**match.kwargs}
    carrier = _carrier(request)
    exchange = exchange_of(carrier)
    return exchange.site.arguments(carrier) if exchange and exchange.site and _is_scope(carrier) else {}


def _forwarded_for(carrier: Mapping[str, Any]) -> list[str]:
    if _is_scope(carrier):
        lines = (value for name, value in carrier.get("headers", ()) if name == b"x-forwarded-for")
        text = b",".join(lines).decode("latin-1")
    else:
        text = carrier.get("HTTP_X_FORWARDED_FOR", "")
    return text.split(",") if text else []


def _in_context() -> Any:
    for name in ("flask", "quart"):
        if (has_request := getattr(sys.modules.get(name), "has_request_context", None)) and has_request():
            return sys.modules[name].request._get_current_object()
    scope = current_scope.get({})
    return scope if KEY in scope else None


class _Web:
    def __init__(self) -> None:
        self._preflight_headers = self.header("Origin"), self.header("Access-Control-Request-Method")

    def header(self, name: str) -> Callable[[Any], object]:
        key, lower = environ_key(name), name.lower().encode()

        def read(request: Any) -> object:
            carrier = _carrier(request)
            if not _is_scope(carrier):
                return carrier.get(key)
            return (find_header(carrier.get("headers", ()), lower) or b"").decode("latin-1") or None

        return read

    def argument(self, name: str) -> Callable[[Any], object]:
        def read(request: Any) -> object:
            try:
                return _arguments(request).get(name)
            except Exception:
                warn_once(
                    "finding a route's arguments failed; such requests share a budget", with_traceback=True
                )
                return None

        return read

    def address(self, request: Any, trusted_proxies: int) -> str | None:
        """ProxyFix and uvicorn replace the peer with an entry of the header, which they leave whole."""
        carrier = _carrier(request)
        peer: str | None = (
            (carrier.get("client") or [None])[0] if _is_scope(carrier) else carrier.get("REMOTE_ADDR")
        )
        if not trusted_proxies:
            return peer
        entries = _forwarded_for(carrier)
        if len(entries) >= trusted_proxies:
            return entries[-trusted_proxies].strip()
        # It has not passed all the proxies, so any entry may be the client's own work.
        peer = carrier.get(BEFORE_PROXY_FIX, {}).get("REMOTE_ADDR", peer)
        return None if peer and any(peer in entry for entry in entries) else peer

    def origin(self, request: Any) -> str | None:
        exchange = exchange_of(carrier := _carrier(request))
        return exchange.origin_of(carrier) if exchange else None

    def method(self, request: Any) -> str:
        """In capitals, as Flask and Django route it."""
        carrier = _carrier(request)
        method: str = carrier.get("REQUEST_METHOD") or carrier.get("method", "")
        return method.upper()

    def is_preflight(self, request: Any) -> bool:
        carrier = _carrier(request)
        if (carrier.get("REQUEST_METHOD") or carrier.get("method")) != "OPTIONS":
            return False
        return all(read(carrier) for read in self._preflight_headers)

    def of_the_framework(self, request: Any) -> object:
        own = request.request if type(request) is Routed else request
        if own is _carrier(own) and _is_scope(own) and (exchange := exchange_of(own)) and exchange.site:
            return exchange.site.request(own)
        return own

    def of_view(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
        given = (
            each
            for each in (*args, *kwargs.values())
            if _way_to_carrier(type(each)) or (type(each) is dict and KEY in each)  # type: ignore[arg-type]
        )
        if (request := next(given, None)) is None and (request := _in_context()) is None:
            return None
        return Routed(request, lambda: {**_arguments(request), **kwargs})

    def show(self, request: Any, standing: Standing) -> None:
        note_standing(_carrier(request), standing)


def offer() -> None:
    """Each adapter calls this as it is made."""
    quota_keys.web = quota_keys.web or _Web()
