"""Keep a call open until its urllib3 response has been read, closed or dropped.

urllib3 has no hook for that, so the methods of its class are replaced. Methods set on the response itself
would have to refer to it: strongly, and keep its connection open, or weakly, and fail in `get().raw.read()`.
"""

from collections.abc import Callable, Iterator
from typing import Any

from forkmeter._auto.patching import replace
from forkmeter._native import Entry

_Method = Callable[..., Any]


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


def _reading(original: _Method) -> _Method:
    def read(response: Any, /, *arguments: Any, **options: Any) -> Any:
        try:
            data = original(response, *arguments, **options)
        except BaseException as error:
            _end(response, error)
            raise
        if response._forkmeter_call and (response.isclosed() or response.length_remaining == 0):
            _end(response)
        return data

    return read


def _reading_chunks(original: _Method) -> _Method:
    def read_chunked(response: Any, /, *arguments: Any, **options: Any) -> Iterator[bytes]:
        try:
            for chunk in original(response, *arguments, **options):
                if call := response._forkmeter_call:
                    call.add_traffic(len(chunk))  # tell() leaves these out
                yield chunk
        except BaseException as error:
            _end(response, error)
            raise
        _end(response)

    return read_chunked


def _ending(original: _Method) -> _Method:
    def end(response: Any, /) -> Any:
        try:
            return original(response)
        finally:
            _end(response)

    return end


def prepare(kind: type) -> None:
    """Make urllib3's `HTTPResponse` fit to be followed. One that is dropped closes itself, as any file does."""
    for name in ("closed", "isclosed", "tell", "read", "read_chunked", "drain_conn", "close"):
        getattr(kind, name)  # so that a release that lacks one is left as it is
    kind._forkmeter_call = None  # type: ignore[attr-defined]
    replace(kind, "read", _reading)
    replace(kind, "read_chunked", _reading_chunks)
    replace(kind, "drain_conn", _ending)
    replace(kind, "close", _ending)
    if hasattr(kind, "read1"):  # since 2.2
        replace(kind, "read1", _reading)
