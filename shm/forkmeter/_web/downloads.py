"""Keep a call open until its urllib3 response has been read, closed, released or dropped.

urllib3 has no hook for that, so the methods of its class are replaced. Methods set on the response itself
would have to refer to it: strongly, and keep its connection open, or weakly, and fail in `get().raw.read()`.
"""

from collections.abc import Callable, Iterator
from typing import Any

from forkmeter._auto.patching import replace
from forkmeter._native import Entry

_Method = Callable[..., Any]
_ENDINGS = ("close", "drain_conn", "release_conn")


def follow(call: Entry, response: Any) -> None:
    """Take over the ending of the call. The response may be anything that a mock gives."""
    if getattr(type(response), "_forkmeter_call", False) is not None:
        call.exit()
        return
    _end(response)  # an adapter may hand out one response again
    response._forkmeter_call = call
    if response.closed or response.length_remaining == 0:
        _end(response)


def _end(response: Any, error: BaseException | None = None) -> None:
    if call := vars(response).pop("_forkmeter_call", None):
        call.add_traffic(response.tell())
        if error is None:
            call.exit()
        else:
            call._exit_with(error)


def _read(response: Any, read: _Method, /, *arguments: Any, **options: Any) -> Any:
    """A response closes or releases itself in the middle of a read, before it has counted the bytes or raised."""
    response._forkmeter_is_reading = True
    try:
        return read(*arguments, **options)
    except BaseException as error:
        _end(response, error)
        raise
    finally:
        response._forkmeter_is_reading = False


def _reading(original: _Method) -> _Method:
    def read(response: Any, /, *arguments: Any, **options: Any) -> Any:
        if not response._forkmeter_call:
            return original(response, *arguments, **options)
        data = _read(response, original, response, *arguments, **options)
        if response.isclosed() or response.length_remaining == 0:
            _end(response)
        return data

    return read


def _reading_chunks(original: _Method) -> _Method:
    def read_chunked(response: Any, /, *arguments: Any, **options: Any) -> Iterator[bytes]:
        chunks = iter(original(response, *arguments, **options))
        try:
            while (chunk := _read(response, next, chunks, None)) is not None:
                yield chunk
        finally:
            _end(response)

    return read_chunked


def _counting_chunks(original: _Method) -> _Method:
    """`tell()` leaves these bytes out, and `read_chunked` gives them only unpacked."""

    def _handle_chunk(response: Any, /, *arguments: Any, **options: Any) -> Any:
        chunk = original(response, *arguments, **options)
        if call := response._forkmeter_call:
            call.add_traffic(len(chunk))
        return chunk

    return _handle_chunk


def _ending(original: _Method) -> _Method:
    def end(response: Any, /) -> Any:
        if response._forkmeter_is_reading or not response._forkmeter_call:
            return original(response)
        try:
            return _read(response, original, response)
        finally:
            _end(response)

    return end


def prepare(kind: Any) -> None:
    """Make urllib3's `HTTPResponse` fit to be followed. One that is dropped closes itself, as any file does."""
    for name in ("closed", "isclosed", "tell", "read", "read_chunked", *_ENDINGS):
        getattr(kind, name)  # so that a release that lacks one is left as it is
    kind._forkmeter_call, kind._forkmeter_is_reading = None, False
    replace(kind, "read", _reading)
    replace(kind, "read_chunked", _reading_chunks)
    for name in _ENDINGS:
        replace(kind, name, _ending)
    if hasattr(kind, "read1"):  # since 2.2
        replace(kind, "read1", _reading)
    if hasattr(kind, "_handle_chunk"):  # which is private
        replace(kind, "_handle_chunk", _counting_chunks)
