"""Follow a request of httpx, or of its fork httpx2, whose classes are alike but not the same."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager
from functools import cache
from types import ModuleType
from typing import Any

from forkmeter._native import Entry
from forkmeter._web import outbound


def sending(library: ModuleType, call: Entry, request: Any) -> AbstractContextManager[None]:
    counted = "Transfer-Encoding" in request.headers and _stream_of(library, _Upload)(request.stream, call)
    return outbound.sending(call, request, "stream", counted)


def follow(library: ModuleType, call: Entry, response: Any) -> Any:
    outbound.count_response(call, response.status_code, response.headers)
    if response.is_closed:
        call.add_traffic(response.num_bytes_downloaded)
        call.exit()
    else:
        response.stream = _stream_of(library, _Download)(response.stream, call)
    return response


@cache
def _stream_of(library: ModuleType, kind: type) -> Any:
    """A library takes only streams of its own classes."""
    return type(kind.__name__, (kind, library.SyncByteStream, library.AsyncByteStream), {})


class _Counted:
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
    @property
    def elapsed(self) -> Any:
        """httpx2 keeps a response's in its stream."""
        return self._stream.elapsed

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
