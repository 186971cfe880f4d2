"""How a worker that counts privately lets the collector know, though it has no segment to write to.

It holds a shared lock on one byte of /dev/shm itself. That takes no room and no right to write, and ends with it.
"""

import fcntl
import os
import struct
import zlib
from contextlib import suppress

from forkmeter._segment.files import DIRECTORY

_LOCK = struct.Struct("hhqqi4x")

_held: tuple[int, os.stat_result] | None = None


def _lock(fd: int, command: int, kind: int, app: str) -> int:
    answer = fcntl.fcntl(fd, command, _LOCK.pack(kind, os.SEEK_SET, zlib.crc32(app.encode()), 1, 0))
    return int(_LOCK.unpack(answer)[0])


def announce(app: str) -> None:
    global _held
    withdraw()
    with suppress(OSError):
        fd = os.open(DIRECTORY, os.O_RDONLY | os.O_DIRECTORY)
        _held = fd, os.fstat(fd)
        _lock(fd, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, app)


def withdraw() -> None:
    global _held
    held, _held = _held, None
    with suppress(OSError):
        if held and os.path.samestat(
            os.fstat(held[0]), held[1]
        ):  # the app may have closed it, and reused its number
            os.close(held[0])


def is_announced(app: str) -> bool:
    """Whether a live process of the app is counting privately."""
    try:
        fd = os.open(DIRECTORY, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return False
    try:
        return _lock(fd, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, app) != fcntl.F_UNLCK
    finally:
        os.close(fd)
