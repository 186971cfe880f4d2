"""Count the calls that a `requests.Session` makes: `session = meter(requests.Session())`."""

from collections.abc import Callable
from typing import Any, TypeVar

import requests
import urllib3

from forkmeter._native import entry
from forkmeter._web import downloads, outbound

__all__ = ["meter"]

_Session = TypeVar("_Session", bound=requests.Session)


def meter(
    session: _Session,
    *,
    resource: str | Callable[[requests.PreparedRequest], str | None] | None = None,
    origin_header: str | None = None,
) -> _Session:
    """Count each request, to the end of its answer, as an outbound call under the current entry.

    Args:
        resource: A name, or a callable of the request. By default, the URL's host and port.
        origin_header: A header in which to tell the callee this app's name.
    """
    naming = outbound.Outbound(resource, origin_header)
    downloads.prepare(urllib3.HTTPResponse)
    get_adapter = getattr(session.get_adapter, "__wrapped__", session.get_adapter)

    def get_metered_adapter(url: str) -> Any:
        return _Adapter(get_adapter(url), naming)

    get_metered_adapter.__wrapped__ = get_adapter  # type: ignore[attr-defined]
    session.get_adapter = get_metered_adapter  # type: ignore[method-assign]
    return session


class _Adapter:
    """Stands for whichever adapter is mounted, and so sees each hop of a redirect."""

    _adapter: Any
    _naming: outbound.Outbound

    def __init__(self, adapter: Any, naming: outbound.Outbound) -> None:
        vars(self).update(_adapter=adapter, _naming=naming)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._adapter, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._adapter, name, value)

    def send(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        call, body = entry(**self._naming.arguments(request)), request.body
        counted = "Content-Length" not in request.headers and outbound.counted_body(call, body)
        with outbound.sending(call, request, "body", counted):
            response = self._adapter.send(request, *args, **kwargs)
        outbound.count_response(call, response.status_code, response.headers)
        downloads.follow(call, response.raw)
        return response
