"""httpx and httpx2: each request to the network is a call. Those to a mock or to an app in this process are not."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from forkmeter._auto import hosts
from forkmeter._auto.patching import replace
from forkmeter._calls.waiting import begin_async
from forkmeter._log import warn_once
from forkmeter._native import entry
from forkmeter._web import outbound
from forkmeter._web.httpx_streams import follow, sending

_Method = Callable[..., Any]


def _names(request: Any) -> dict[str, Any] | None:
    if outbound.is_counted_above():
        return None
    try:
        url = request.url
        return hosts.arguments(request.method, url.scheme, url.raw_host.decode("ascii"), url.port)
    except Exception:
        warn_once("some calls of httpx are not metered: they are not understood", with_traceback=True)
        return None


def _metering(library: ModuleType, original: _Method) -> _Method:
    def handle_request(transport: Any, request: Any) -> Any:
        if not (names := _names(request)):
            return original(transport, request)
        with sending(library, call := entry(**names), request):
            return follow(library, call, original(transport, request))

    return handle_request


def _metering_async(library: ModuleType, original: _Method) -> _Method:
    async def handle_async_request(transport: Any, request: Any) -> Any:
        if not (names := _names(request)):
            return await original(transport, request)
        with sending(library, call := await begin_async(**names), request):
            return follow(library, call, await original(transport, request))

    return handle_async_request


def meter(module: ModuleType) -> None:
    _ = module.Response(200).num_bytes_downloaded, module.Request("GET", "/").stream  # or leave it alone
    replace(module.HTTPTransport, "handle_request", partial(_metering, module))
    replace(module.AsyncHTTPTransport, "handle_async_request", partial(_metering_async, module))
