"""A request's time before it reached the app, and until a stream's first byte."""

import re
import time
from collections.abc import Iterable
from typing import Any

from forkmeter import _native, _switch
from forkmeter._serving.histograms import FIRST_BYTE, QUEUE, observer

QUEUE_KEY, QUEUE_HEADER = "HTTP_X_REQUEST_START", b"x-request-start"

Headers = Iterable[tuple[Any, Any]]

_LENGTH = "content-length"
_LONGEST_WAIT = 600  # seconds; a proxy gives up long before
# nginx sends t=1700000000.123, HAProxy t=1700000000123456, and Heroku 1700000000123. Seconds since 1970
# have ten digits until the year 2286, so the rest is their fraction.
_STAMP = re.compile(r"\s*(?:t=)?(\d{10})(?:\.(\d{1,9})|(\d{3}|\d{6}|\d{9}))?(?![^\s,;])", re.ASCII)


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def note_queue(header: object) -> None:
    """Given the value of X-Request-Start."""
    if _switch.ENABLED and (stamp := _STAMP.match(_text(header))):
        waited = time.time() - float(f"{stamp[1]}.{stamp[2] or stamp[3] or 0}")
        if 0 <= waited <= _LONGEST_WAIT and ((segment := _native.attached()) is None or segment.switched_on):
            observer(QUEUE)(waited)


def note_first_chunk(call: _native.Entry, size: int, headers: Headers) -> None:
    """Frameworks and middleware hand on plain answers as streams too, but in one chunk of the declared length."""
    for name, value in headers:
        if len(name) == len(_LENGTH) and _text(name).lower() == _LENGTH and _text(value) == str(size):
            return
    if so_far := call._so_far():
        observer(FIRST_BYTE, so_far[0])(so_far[1])


def _at_asgi_chunk(call: _native.Entry, size: int, headers: object) -> None:
    """Any other iterable could be used up by looking at it."""
    note_first_chunk(call, size, headers if isinstance(headers, list | tuple) else ())


_native.set_hooks(streaming=_at_asgi_chunk)
