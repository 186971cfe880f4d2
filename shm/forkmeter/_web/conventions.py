"""What the HTTP adapters agree on: how a request is named, and which ones are left out."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from forkmeter._errors import Blocked
from forkmeter._log import warn_once
from forkmeter._web.limit_headers import retry_after

TRACE_KEY, TRACE_HEADER = "HTTP_TRACEPARENT", b"traceparent"
BEFORE_PROXY_FIX = "werkzeug.proxy_fix.orig"  # the key under which it keeps what it replaced in an environ

CONTEXT = "web"
UNMATCHED = "<unmatched>"
UNKNOWN_ORIGIN = "unknown"
OTHER_METHOD = "_OTHER"

_KNOWN_METHODS = "GET,HEAD,POST,PUT,DELETE,CONNECT,OPTIONS,TRACE,PATCH,QUERY"

_Request = TypeVar("_Request")


def known_methods() -> dict[str, str]:
    """Each method to itself, so that a look-up also gives a string whose hash is already known."""
    methods = os.environ.get("OTEL_INSTRUMENTATION_HTTP_KNOWN_METHODS") or _KNOWN_METHODS
    return {method: method for method in map(str.strip, methods.split(","))}


def environ_key(header: str) -> str:
    return "HTTP_" + header.upper().replace("-", "_")


class Naming(Generic[_Request]):
    """The options that all server adapters share. `_Request` is whatever their callables are given."""

    def __init__(
        self,
        origin_header: str | None,
        origin: Callable[[_Request], str | None] | None,
        exclude: Iterable[str],
        read_header: Callable[[Any, _Request], str | None],
        key_of: Callable[[str], object] = environ_key,
    ) -> None:
        if origin_header is not None and origin is not None:
            raise ValueError("give origin_header or origin, not both")
        if origin is not None and not callable(origin):
            raise TypeError(f"origin must be a callable, not {origin!r:.80}; for a header, use origin_header")
        self.read_origin = partial(read_header, key_of(origin_header)) if origin_header else origin

        paths = [exclude] if isinstance(exclude, str) else list(exclude)
        if not all(isinstance(path, str) for path in paths):
            raise TypeError(f"exclude must be paths, such as '/healthz' or '/static/*', not {exclude!r:.80}")
        self.excludes = bool(paths)
        self._paths = frozenset(paths)
        self._prefixes = tuple(path[:-1] for path in paths if path.endswith("*"))
        self.methods = known_methods()

    def is_excluded(self, path: str) -> bool:
        return path in self._paths or path.startswith(self._prefixes)

    def origin(self, request: _Request) -> str:
        return ask(self.read_origin, request, "origin", UNKNOWN_ORIGIN) if self.read_origin else ""


def no_options() -> Naming[Any]:
    return Naming(None, None, (), lambda key, request: None)


def ask(name_of: Callable[[Any], str | None], request: object, what: str, otherwise: str = UNMATCHED) -> str:
    """A name from a callable whose failure must not become the request's."""
    try:
        name = name_of(request)
    except Exception:
        warn_once(
            f"finding a request's {what} failed; such requests count as {otherwise!r}", with_traceback=True
        )
        return otherwise
    return (name if isinstance(name, str) else "" if name is None else str(name)) or otherwise


class Refusal(NamedTuple):
    """The default answer to a request that was blocked."""

    body: bytes
    status: int
    headers: list[tuple[str, str]]

    @classmethod
    def of(cls, blocked: Blocked) -> "Refusal":
        status = {"authority": 403, "degrade": 503, "system": 503}.get(blocked.kind, 429)
        body = {403: b"Forbidden", 429: b"Too Many Requests", 503: b"Service Unavailable"}[status]
        headers = [("Content-Type", "text/plain; charset=utf-8"), ("Content-Length", str(len(body)))]
        return cls(body, status, headers + retry_after(blocked))
