"""Count the requests of any WSGI app."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from forkmeter import _http
from forkmeter._native import Entry, request_entry

__all__ = ["Middleware"]

_Environ = dict[str, Any]
_StartResponse = Callable[..., Callable[[bytes], object]]
_App = Callable[[_Environ, Any], Iterable[bytes]]

_ANY_RESOURCE = "wsgi"


class Middleware:
    """Count each request as an inbound call, with its method, status, bytes and duration.

    Args:
        app: The WSGI app.
        resource: Names the request's resource, given its environ; `None` stands for
            `<unmatched>`. Return a route's template and never a raw path. Without it, all
            requests are one resource, `wsgi`.
        origin_header: The header in which callers name themselves.
        origin: Names the caller, given the environ, in place of `origin_header`.
        exclude: Paths that are not counted. One that ends in `*` is a prefix.
    """

    def __init__(
        self,
        app: _App,
        *,
        resource: Callable[[_Environ], str | None] | None = None,
        origin_header: str | None = None,
        origin: Callable[[_Environ], str | None] | None = None,
        exclude: Iterable[str] = (),
    ) -> None:
        if resource is not None and not callable(resource):
            raise TypeError(f"resource must be a callable of the environ, not {resource!r:.80}")
        self.app = app
        self._resource = resource
        self._naming = _http.Naming(origin_header, origin, exclude, _header_reader)

    def __call__(self, environ: _Environ, start_response: _StartResponse) -> Iterable[bytes]:
        naming = self._naming
        if naming.excludes and naming.is_excluded(environ.get("PATH_INFO", "")):
            return self.app(environ, start_response)
        resource = (
            _http.ask(self._resource, environ, "resource", _http.UNMATCHED)
            if self._resource
            else _ANY_RESOURCE
        )
        method = naming.methods.get(environ.get("REQUEST_METHOD", ""), _http.OTHER_METHOD)
        call = request_entry(_http.CONTEXT, resource, naming.origin(environ), method)
        return _Exchange(call, start_response).run(self.app, environ)


def _header_reader(header: str) -> Callable[[_Environ], str | None]:
    key = "HTTP_" + header.upper().replace("-", "_")
    return lambda environ: environ.get(key)


def _length(text: str | None) -> int | None:
    return int(text) if text and len(text) < 16 and text.isascii() and text.isdigit() else None


class _Exchange:
    """One request, and the body that the server iterates for it."""

    __slots__ = ("_body", "_branch", "_call", "_chunks", "_has_sent", "_headers", "_start_response")

    _chunks: Iterator[bytes] | None

    def __init__(self, call: Entry, start_response: _StartResponse) -> None:
        self._call = call
        self._branch: AbstractContextManager[None] = call._branch()
        self._start_response = start_response
        self._has_sent = False
        self._headers: list[tuple[str, str]] = []

    def run(self, app: _App, environ: _Environ) -> Iterable[bytes]:
        call = self._call
        declared = _length(environ.get("CONTENT_LENGTH"))
        if declared is not None and declared <= _http.TRUSTED_LENGTH:
            call.add_traffic(declared)
        elif declared or "HTTP_TRANSFER_ENCODING" in environ:
            environ["wsgi.input"] = _CountedInput(environ["wsgi.input"], call)
        try:
            with self._branch:
                body = app(environ, self._start)
            if type(body) is list or type(body) is tuple:
                call.add_traffic(0, sum(map(len, body)))
                call.exit()
                return body
        except BaseException as error:
            self._end_with(error)
            raise
        self._body, self._chunks = body, None
        wrapper = environ.get("wsgi.file_wrapper")
        # uWSGI's wrapper is a function that returns the file itself.
        if isinstance(body, wrapper) if isinstance(wrapper, type) else hasattr(body, "fileno"):
            self._follow_file(body)
            return body
        return self

    def _start(self, status: str, headers: list[tuple[str, str]], *exc_info: Any, **named: Any) -> Any:
        write = self._start_response(status, headers, *exc_info, **named)
        self._headers = headers
        self._call.response_code = code = status[:3]
        if code >= "500":
            self._call.fail()

        def counted_write(chunk: bytes) -> object:
            self._has_sent = True
            self._call.add_traffic(0, len(chunk))
            return write(chunk)

        return counted_write

    def _follow_file(self, body: Any) -> None:
        """Leave the object as it is, since servers know it by type or identity, and end with its close()."""
        lengths = (_length(value) for name, value in self._headers if name.lower() == "content-length")
        self._call.add_traffic(0, next(lengths, 0) or 0)
        close, call = getattr(body, "close", None), self._call

        def close_and_exit() -> None:
            with call:
                if close:
                    close()

        try:
            body.close = close_and_exit
        except AttributeError:
            call.exit()

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        try:
            with self._branch:
                if self._chunks is None:
                    self._chunks = iter(self._body)
                chunk = next(self._chunks)
        except StopIteration:
            self._call.exit()
            raise
        except BaseException as error:
            self._end_with(error)
            raise
        if chunk:
            self._has_sent = True
            self._call.add_traffic(0, len(chunk))
        return chunk

    def _end_with(self, error: BaseException) -> None:
        if isinstance(error, Exception) and not self._has_sent:
            self._call.response_code = 500  # the server's answer, whatever the app had begun to say
        self._call.__exit__(type(error), error, None)

    def close(self) -> None:
        with self._call, self._branch:
            if close := getattr(self._body, "close", None):
                close()


class _CountedInput:
    """`wsgi.input`, counting what the app reads from it."""

    def __init__(self, stream: Any, call: Entry) -> None:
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
