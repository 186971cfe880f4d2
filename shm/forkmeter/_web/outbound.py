"""What the adapters for HTTP clients share: how an outgoing request is named and sized."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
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


@contextmanager
def sending(call: _native.Entry, request: Any, body_name: str, counted_body: object) -> Iterator[None]:
    """Count the request, lend it the counted body if there is one, and end the call if sending fails."""
    body = getattr(request, body_name)
    try:
        call.add_traffic(0, bodies.length_in(request.headers.get("Content-Length")) or 0)
        if _native.is_detailed():
            call.add_traffic(0, bodies.headers_size(request.headers.items()))
        setattr(request, body_name, counted_body or body)
        yield
    except BaseException as error:
        call.__exit__(type(error), error, None)
        raise
    finally:
        setattr(request, body_name, body)


def count_response(call: _native.Entry, response: Any) -> None:
    bodies.set_status(call, response.status_code)
    if _native.is_detailed():
        call.add_traffic(bodies.headers_size(response.headers.items()))


def counted_upload(call: _native.Entry, chunks: Iterable[Any]) -> Iterator[Any]:
    for chunk in chunks:
        call.add_traffic(0, len(chunk.encode() if isinstance(chunk, str) else chunk))
        yield chunk
