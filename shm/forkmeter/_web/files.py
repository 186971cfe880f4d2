"""The size of a file that an app hands to its server to send."""

import os
import stat
from collections.abc import Callable, Mapping
from contextlib import suppress
from io import FileIO
from typing import Any


def size_to_send(message: Mapping[str, Any]) -> int:
    """Of ASGI's `pathsend` or `zerocopysend`. A file that cannot be sent has no bytes; the server refuses it."""
    try:
        if message["type"] == "http.response.pathsend":
            found = os.stat(message["path"])
            return found.st_size if stat.S_ISREG(found.st_mode) else 0
        return max(_part(message["file"], message.get("offset"), message.get("count")), 0)
    except (OSError, ValueError, TypeError, KeyError, AttributeError, OverflowError):
        return 0


def _part(file: Any, offset: int | None, count: int | None) -> int:
    descriptor = file if isinstance(file, int) else file.fileno()
    if offset is None:
        offset = os.lseek(descriptor, 0, os.SEEK_CUR)
    rest = os.fstat(descriptor).st_size - offset
    return int(rest if count is None else min(count, rest))


def measuring(file: Any) -> Callable[[], int]:
    """For a WSGI answer that has no length. Ask the result just before the file is closed.

    One on disk may go by `sendfile`, which leaves its position alone. Any other has been read as far as it was sent.
    """
    for wrapped_as in ("file_to_stream", "filelike", "file"):  # by Django, the server and tempfile
        file = getattr(file, wrapped_as, file)
    start = _position(file)
    with suppress(OSError, ValueError):
        if isinstance(getattr(file, "raw", file), FileIO):
            size = max(_part(file, start, None), 0)
            return lambda: size
    return lambda: max(_position(file) - start, 0)


def _position(file: Any) -> int:
    try:
        return int(file.tell())
    except Exception:  # it need have no more than `read`
        return 0
