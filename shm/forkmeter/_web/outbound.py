"""What the adapters for HTTP clients share: how an outgoing request is named and sized."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from io import TextIOBase
from typing import Any
from urllib.parse import urlsplit

from forkmeter import _native
from forkmeter._segment import attach
from forkmeter._web import bodies, conventions


def _host_of(request: Any) -> str:
    return urlsplit(str(request.url)).netloc.rpartition("@")[2]


class Outbound:
    def __init__(self, resource: str | Callable[[Any], str | None] | None, origin_header: str | None) -> None:
        if not (resource is None or isinstance(resource, str) or callable(resource)):
            raise TypeError(f"resource must be a str or a callable of the request, not {resource!r:.80}")
        self._resource = (lambda _: resource) if isinstance(resource, str) else resource or _host_of
        self._origin_header = origin_header
        self._methods = conventions.known_methods()

    def arguments(self, request: Any) -> dict[str, Any]:
        """For the call's entry. It is detached, since a streamed answer can outlive the code that asked."""
        if self._origin_header:
            request.headers.setdefault(self._origin_header, attach.current_settings().app)
        return {
            "resource": conventions.ask(self._resource, request, "resource"),
            "request_code": self._methods.get(request.method, conventions.OTHER_METHOD),
            "detached": True,
        }


class Sending:
    """While a request is being sent: ends its call if that fails, and keeps the layers below from counting it again.

    If `only` is given, such as a pool that retries, the calls of anything else still count.
    """

    def __init__(self, call: _native.Entry, only: object = None) -> None:
        self._call, self.only, self.is_over = call, only, False

    def __enter__(self) -> None:
        self._outer = _sending.get()
        _sending.set(self)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.is_over = True  # for a task that was started meanwhile
        _sending.set(self._outer)
        if error is not None:
            self._call._exit_with(error)


_sending: ContextVar[Sending | None] = ContextVar("forkmeter_sending", default=None)


def is_counted_above(sender: object = None) -> bool:
    above = _sending.get()
    return above is not None and not above.is_over and (above.only is None or above.only is sender)


@contextmanager
def sending(call: _native.Entry, request: Any, body_name: str, counted: object) -> Iterator[None]:
    """Send a request of requests or httpx: count it, and lend it the counted body if there is one."""
    body = getattr(request, body_name)
    try:
        with Sending(call):
            length = bodies.length_in(request.headers.get("Content-Length"))
            call.add_traffic(0, (length or 0) + detailed_size(request.headers))
            setattr(request, body_name, counted or body)
            yield
    finally:
        setattr(request, body_name, body)


def detailed_size(headers: Any) -> int:
    """Headers count only where the app or the operator has asked for that."""
    if not _native.is_detailed():
        return 0
    return bodies.headers_size(
        (name, value if isinstance(value, bytes) else str(value)) for name, value in headers.items()
    )


def count_response(call: _native.Entry, status: int, headers: Any) -> None:
    bodies.set_status(call, status)
    call.add_traffic(detailed_size(headers))


def size_of(data: Any) -> int:
    return len(data.encode(errors="replace")) if isinstance(data, str) else memoryview(data).nbytes


def counted_body(call: _native.Entry, body: Any) -> Any:
    """For urllib3: the same body, counted as it is sent. It knows a text file by its type, so that is left alone."""
    if hasattr(body, "read"):
        return body if isinstance(body, TextIOBase) else _CountedFile(call, body)
    return counted_upload(call, body) if isinstance(body, Iterator) else body


class _CountedFile:
    """It stays a file: a retry rewinds it, and its lines need not be what `read` gives."""

    def __init__(self, call: _native.Entry, file: Any) -> None:
        self._call, self._file = call, file

    def read(self, *arguments: Any, **options: Any) -> Any:
        if data := self._file.read(*arguments, **options):
            self._call.add_traffic(0, size_of(data))
        return data

    def __iter__(self) -> Iterator[Any]:
        return counted_upload(self._call, self._file)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


def counted_upload(call: _native.Entry, chunks: Iterable[Any]) -> Iterator[Any]:
    for chunk in chunks:
        yield chunk
        call.add_traffic(0, size_of(chunk) if chunk else 0)
