"""Count the calls that an httpx client makes: `client = meter(httpx.Client())`."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import httpx

from forkmeter._calls.waiting import begin_async
from forkmeter._native import entry
from forkmeter._web import outbound
from forkmeter._web.httpx_streams import follow, sending

__all__ = ["meter"]

_Client = TypeVar("_Client", bound=httpx.Client | httpx.AsyncClient)


def meter(
    client: _Client,
    *,
    resource: str | Callable[[httpx.Request], str | None] | None = None,
    origin_header: str | None = None,
) -> _Client:
    """Count each request, to the end of its answer, as an outbound call under the current entry.

    Args:
        client: A `Client` or an `AsyncClient`.
        resource: A name, or a callable of the request. By default, the URL's host and port.
        origin_header: A header in which to tell the callee this app's name.
    """
    naming = outbound.Outbound(resource, origin_header)
    send: Any = getattr(client.send, "_unmetered", client.send)
    fork = sys.modules.get("httpx2")
    library = fork if fork and isinstance(client, fork.Client | fork.AsyncClient) else httpx

    def send_now(request: httpx.Request, **options: Any) -> Any:
        with sending(library, call := entry(**naming.arguments(request)), request):
            return follow(library, call, send(request, **options))

    async def send_later(request: httpx.Request, **options: Any) -> Any:
        with sending(library, call := await begin_async(**naming.arguments(request)), request):
            return follow(library, call, await send(request, **options))

    metered: Any = send_later if isinstance(client, library.AsyncClient) else send_now
    metered._unmetered = send
    vars(client)["send"] = metered
    return client
