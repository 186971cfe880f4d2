"""urllib3, and so requests and boto3: each request to a pool is a call, with the retries that the pool makes."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from forkmeter._auto import hosts
from forkmeter._auto.patching import replace
from forkmeter._errors import Blocked
from forkmeter._log import warn_once
from forkmeter._native import Entry, entry
from forkmeter._web import bodies, downloads, outbound

_Method = Callable[..., Any]
_NOT_UNDERSTOOD = "some calls of urllib3 are not metered in full: they are not understood"


def _parts(
    method: str, url: str, body: Any = None, headers: Any = None, *_: Any, **__: Any
) -> tuple[Any, ...]:
    return method, url, body, headers


def _names(pool: Any, method: str, url: str) -> dict[str, Any]:
    if pool.proxy and not url.startswith("/") and (target := urlsplit(url)).hostname:
        return hosts.arguments(method, target.scheme, target.hostname, target.port)  # the pool is the proxy's
    return hosts.arguments(method, pool.scheme, pool.host, pool.port)


def _length(body: Any, headers: Any) -> int | None:
    if isinstance(body, str | bytes | bytearray | memoryview):
        return outbound.size_of(body)
    declared = (
        value for name, value in headers.items() if name.lower() in ("content-length", b"content-length")
    )
    return bodies.length_in(str(length) if isinstance(length := next(declared, None), int) else length)


def _follow(call: Entry, response: Any) -> None:
    try:
        outbound.count_response(call, response.status, response.headers)
        downloads.follow(call, response)
    except Exception:
        call.exit()
        warn_once(_NOT_UNDERSTOOD, with_traceback=True)


def _metering(original: _Method) -> _Method:
    def urlopen(pool: Any, /, *arguments: Any, **options: Any) -> Any:
        if outbound.is_counted_above(pool):
            return original(pool, *arguments, **options)
        try:
            method, url, body, headers = _parts(*arguments, **options)
            headers = pool.headers if headers is None else headers
            names, length = _names(pool, method, url), _length(body, headers)
            sent = (length or 0) + outbound.detailed_size(headers)
        except Exception:
            warn_once(_NOT_UNDERSTOOD, with_traceback=True)
            names = None
        if names is None:
            return original(pool, *arguments, **options)
        call = entry(**names)
        call.add_traffic(0, sent)
        if length is None and body is not None:
            if "body" in options:
                options["body"] = outbound.counted_body(call, body)
            else:
                arguments = (*arguments[:2], outbound.counted_body(call, body), *arguments[3:])
        with outbound.Sending(call, pool):  # a pool retries by calling this method again
            response = original(pool, *arguments, **options)
        _follow(call, response)
        return response

    return urlopen


def _letting_refusals_through(original: _Method) -> _Method:
    """botocore and aiobotocore wrap any exception in one of their own, and would retry that."""

    def __init__(wrapper: Any, /, *arguments: Any, **options: Any) -> None:
        if isinstance(refusal := options.get("error"), Blocked):
            raise refusal
        original(wrapper, *arguments, **options)

    return __init__


def meter(module: ModuleType) -> None:
    if module.__name__ == "botocore.exceptions":
        replace(module.HTTPClientError, "__init__", _letting_refusals_through)
    else:
        downloads.prepare(sys.modules["urllib3.response"].HTTPResponse)
        replace(module.HTTPConnectionPool, "urlopen", _metering)
