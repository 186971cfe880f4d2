"""Count the calls that an httpx client makes: `client = meter(httpx.Client())`."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import httpx

from forkmeter._calls.waiting import begin_async
from forkmeter._native import Entry, entry
from forkmeter._web import outbound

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

    def send_now(request: httpx.Request, **options: Any) -> httpx.Response:
        with _sending(call := entry(**naming.arguments(request)), request):
            return _follow(call, send(request, **options))

    async def send_later(request: httpx.Request, **options: Any) -> httpx.Response:
        with _sending(call := await begin_async(**naming.arguments(request)), request):
            return _follow(call, await send(request, **options))

    metered: Any = send_later if isinstance(client, httpx.AsyncClient) else send_now
    metered._unmetered = send
    vars(client)["send"] = metered
    return client


def _sending(call: Entry, request: httpx.Request) -> AbstractContextManager[None]:
    is_chunked = "Transfer-Encoding" in request.headers
    return outbound.sending(call, request, "stream", is_chunked and _Upload(request.stream, call))


def _follow(call: Entry, response: httpx.Response) -> httpx.Response:
    outbound.count_response(call, response.status_code, response.headers)
    if response.is_closed:
        call.add_traffic(response.num_bytes_downloaded)
        call.exit()
    else:
        response.stream = _Download(response.stream, call)
    return response


class _Counted(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __init__(self, stream: Any, call: Entry) -> None:
        self._stream = stream
        self._call = call


class _Upload(_Counted):
    def __iter__(self) -> Iterator[bytes]:
        return outbound.counted_upload(self._call, self._stream)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            self._call.add_traffic(0, len(chunk))
            yield chunk


class _Download(_Counted):
    def __iter__(self) -> Iterator[bytes]:
        with self._call:
            for chunk in self._stream:
                self._call.add_traffic(len(chunk))
                yield chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with self._call:
            async for chunk in self._stream:
                self._call.add_traffic(len(chunk))
                yield chunk

    def close(self) -> None:
        with self._call:
            self._stream.close()

    async def aclose(self) -> None:
        with self._call:
            await self._stream.aclose()

    def __del__(self) -> None:
        self._call.exit()  # the app has dropped the answer unread
