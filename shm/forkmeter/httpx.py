"""Count the calls that an httpx client makes: `client = meter(httpx.Client())`."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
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
        with _sending(entry(**naming.arguments(request)), request) as follow:
            return follow(send(request, **options))

    async def send_later(request: httpx.Request, **options: Any) -> httpx.Response:
        with _sending(await begin_async(**naming.arguments(request)), request) as follow:
            return follow(await send(request, **options))

    metered: Any = send_later if isinstance(client, httpx.AsyncClient) else send_now
    metered._unmetered = send
    vars(client)["send"] = metered
    return client


@contextmanager
def _sending(call: Entry, request: httpx.Request) -> Iterator[Callable[[httpx.Response], httpx.Response]]:
    def follow(response: httpx.Response) -> httpx.Response:
        outbound.count_response(call, response)
        if response.is_closed:
            call.add_traffic(response.num_bytes_downloaded)
            call.exit()
        else:
            response.stream = _Download(response.stream, call)
        return response

    outbound.count_request(call, request)
    stream = request.stream
    if "Transfer-Encoding" in request.headers:
        request.stream = _Upload(stream, call)
    try:
        yield follow
    except BaseException as error:
        call.__exit__(type(error), error, None)
        raise
    finally:
        request.stream = stream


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
