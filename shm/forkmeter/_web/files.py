"""The size of a file that an ASGI app asks its server to send, by `pathsend` or `zerocopysend`."""

import os
import stat
from collections.abc import Mapping
from typing import Any


def size_to_send(message: Mapping[str, Any]) -> int:
    """A file that cannot be sent is the server's to refuse, and has no bytes."""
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
