"""Count an HTTP exchange's bytes, and keep its call open to the end of a streamed body."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Mapping, Sized
from contextlib import AbstractContextManager
from typing import Any, Protocol

from forkmeter._native import Entry
from forkmeter._web import files
from forkmeter._web.timings import Headers, note_first_chunk

# A declared length up to this is taken at its word. Beyond it bytes count as they are read, so
# that no client can add a petabyte with one header.
TRUSTED_LENGTH = 1024 * 1024

_HEADER_PUNCTUATION = len(": \r\n")


class Counter(Protocol):
    """A call, or the exchange that stands for it until it begins."""

    def add_traffic(self, received: int, /) -> None: ...


def length_in(header: str | bytes | None) -> int | None:
    return int(header) if header and len(header) < 16 and header.isascii() and header.isdigit() else None


def headers_size(headers: Iterable[tuple[Sized, Sized]]) -> int:
    return sum(len(name) + len(value) + _HEADER_PUNCTUATION for name, value in headers)


def environ_headers_size(environ: Mapping[str, Any]) -> int:
    return headers_size(
        (key.removeprefix("HTTP_"), value)
        for key, value in environ.items()
        if key.startswith("HTTP_") or (key in ("CONTENT_TYPE", "CONTENT_LENGTH") and value)
        if key not in ("HTTP_CONTENT_TYPE", "HTTP_CONTENT_LENGTH")  # some servers give these two twice
    )


def count_input(call: Counter, environ: Mapping[str, Any], stream: Any) -> Any:
    """Count a request's body, and return the stream to read it from."""
    declared = length_in(environ.get("CONTENT_LENGTH"))
    if declared is not None and declared <= TRUSTED_LENGTH:
        call.add_traffic(declared)
    elif declared or "HTTP_TRANSFER_ENCODING" in environ:
        return _CountedInput(stream, call)
    return stream


class _CountedInput:
    def __init__(self, stream: Any, call: Counter) -> None:
        self._stream = stream
        self._call = call

    def _counted(self, data: bytes) -> bytes:
        self._call.add_traffic(len(data))
        return data

    def read(self, *size: int | None) -> bytes:
        return self._counted(self._stream.read(*size))

    def readline(self, *size: int | None) -> bytes:
        return self._counted(self._stream.readline(*size))

    def readlines(self, *hint: int | None) -> list[bytes]:
        return list(map(self._counted, self._stream.readlines(*hint)))

    def readinto(self, buffer: bytearray | memoryview) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def __iter__(self) -> Iterator[bytes]:
        return map(self._counted, self._stream)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def set_status(call: Entry, status: int) -> None:
    call.response_code = status
    if status >= 500:
        call.fail()


def end_with(call: Entry, error: BaseException, *, has_sent: bool = False) -> None:
    # 500 is the server's answer, whatever the app had begun to say. So it is to a `Blocked`, which is no failure.
    if not has_sent and isinstance(error, Exception):
        call.response_code = 500
    call._exit_with(error, None if has_sent else 500)


def is_file(body: object, environ: Mapping[str, Any]) -> bool:
    """Whether the server will recognise the body and send it without iterating."""
    wrapper = environ.get("wsgi.file_wrapper")
    # uWSGI's wrapper is a function that returns the file itself.
    return isinstance(body, wrapper) if isinstance(wrapper, type) else hasattr(body, "fileno")


def follow_file(call: Entry, file: Any, content_length: str | None) -> None:
    """Leave the object in its place, since servers know it by type or identity, and end with its close()."""
    length = length_in(content_length)
    call.add_traffic(0, length or 0)
    measure = files.measuring(file) if length is None else None
    close: Callable[[], object] | None = getattr(file, "close", None)

    def close_and_exit() -> None:
        with call:
            if measure:
                call.add_traffic(0, measure())
            if close:
                close()

    try:
        file.close = close_and_exit
    except AttributeError:
        call.exit()


class _Streamed:
    """A response's body, which is the parent of other entries only while it is producing a chunk."""

    __slots__ = ("_body", "_branch", "_call", "_chunks", "_has_body", "_has_sent", "_headers")

    def __init__(
        self,
        body: Any,
        call: Entry,
        branch: AbstractContextManager[None],
        headers: Callable[[], Headers] | None,
        has_body: bool = True,
    ) -> None:
        """`headers` is `None` for a body that is known to be plain. An answer to HEAD has none, whatever it yields."""
        self._body, self._call, self._branch, self._headers = body, call, branch, headers
        self._chunks: Any = None
        self._has_sent, self._has_body = False, has_body

    def _count(self, chunk: Any) -> Any:
        if chunk:
            size = len(chunk.encode() if isinstance(chunk, str) else chunk)
            if not self._has_sent and self._headers:
                note_first_chunk(self._call, size, self._headers())
            self._has_sent = True
            self._call.add_traffic(0, size * self._has_body)
        return chunk

    def close(self) -> None:
        with self._call, self._branch:
            if close := getattr(self._body, "close", None):
                close()

    def __del__(self) -> None:
        self._call.exit()  # a body that is dropped unfinished is a client that went away


class Body(_Streamed):
    __slots__ = ()

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> Any:
        try:
            with self._branch:
                if self._chunks is None:
                    self._chunks = iter(self._body)
                chunk = next(self._chunks)
        except StopIteration:
            self._call.exit()
            raise
        except BaseException as error:
            end_with(self._call, error, has_sent=self._has_sent)
            raise
        return self._count(chunk)


class AsyncBody(_Streamed, AsyncIterable[bytes]):
    __slots__ = ()

    def __aiter__(self) -> AsyncIterator[bytes]:
        self._chunks = aiter(self._body)
        return self

    async def __anext__(self) -> Any:
        try:
            with self._branch:
                chunk = await anext(self._chunks)
        except StopAsyncIteration:
            self._call.exit()
            raise
        except BaseException as error:
            end_with(self._call, error, has_sent=True)  # ASGI sends the status before asking for a chunk
            raise
        return self._count(chunk)
