"""Copies of a segment's bytes, and its locks and clock.

Copies come from `pread`, which a truncated file cannot turn into a SIGBUS. The kernel moves an aligned word
whole, but a copy's words in no promised order. So whatever must be seen later is taken from a later copy.
"""

import fcntl
import os
import time
from contextlib import suppress
from struct import Struct

from forkmeter._errors import DamagedSegmentError, LayoutError
from forkmeter._segment.layout1 import layout

# Small enough to stay in the cache while it is copied again and compared.
PIECE = 128 * 1024

_FLOCK = Struct("hhqqi4x")


def lock_request(kind: int, byte: int) -> bytes:
    return _FLOCK.pack(kind, os.SEEK_SET, byte, 1, 0)


class File:
    """Owns the descriptor. The settings are checked once, so later damage cannot move a boundary."""

    fd = -1

    def __init__(self, fd: int, path: str, time_shift: int) -> None:
        self.status = os.fstat(fd)
        self.fd, self.path, self._time_shift = fd, path, time_shift
        try:
            self._open()
        except BaseException:
            self.close()
            raise

    def _open(self) -> None:
        magic, version = layout.PREAMBLE.unpack(self.read(0, layout.PREAMBLE.size))
        if magic == layout.MAGIC and version != layout.LAYOUT:
            raise LayoutError(f"{self.path} has layout {version}, but its name is for layout {layout.LAYOUT}")
        self._settings = self.read(layout.SETTINGS_AT, layout.SETTINGS.size)
        geometry = layout.lay_out(self._settings)
        if magic != layout.MAGIC or not geometry or geometry.size != self.status.st_size:
            raise self.damaged()
        self.geometry = geometry
        self._ready = self.u32(layout.READY_AT)
        # Blocks are counted after `ready` is read, since a worker may be raising both.
        if not geometry.arena_at <= self._ready <= min(geometry.size, os.fstat(self.fd).st_blocks * 512):
            raise self.damaged()

    def close(self) -> None:
        if self.is_open():
            os.close(self.fd)
        self.fd = -1

    __del__ = close

    def is_open(self) -> bool:
        """Apps close descriptors that are not theirs, and the number may since have gone to another file."""
        with suppress(OSError):
            return os.path.samestat(os.fstat(self.fd), self.status)
        return False

    def damaged(self) -> DamagedSegmentError:
        return DamagedSegmentError(f"{self.path} is damaged, truncated or not a forkmeter segment")

    def check_header(self) -> None:
        header = self.read(0, layout.TOP_AT)
        preamble = layout.PREAMBLE.pack(layout.MAGIC, layout.LAYOUT)
        if not (header.startswith(preamble) and header.startswith(self._settings, layout.SETTINGS_AT)):
            raise self.damaged()

    def read(self, offset: int, size: int) -> bytes:
        try:
            data = os.pread(self.fd, size, offset)
        except OSError as error:
            if error.errno is None:  # from an app's signal handler
                raise
            raise self.damaged() from error
        if len(data) < size:
            raise self.damaged()
        return data

    def u32(self, offset: int) -> int:
        return int.from_bytes(self.read(offset, 4), "little")

    def u64(self, offset: int) -> int:
        return int.from_bytes(self.read(offset, 8), "little")

    def has(self, offset: int, size: int) -> bool:
        """Whether these bytes can have been allocated."""
        if offset + size > self._ready:
            ready = min(self.u32(layout.READY_AT), self.geometry.size)
            self._ready = max(self._ready, ready)
        return self.geometry.arena_at <= offset <= self._ready - size and not offset % layout.LINE

    def allocated(self, offset: int, size: int) -> bytes:
        if not self.has(offset, size):
            raise self.damaged()
        return self.read(offset, size)

    def piece(self, offset: int) -> bytes:
        """From an offset that `has` accepted, up to `ready` at most."""
        return self.read(offset, PIECE if self.has(offset, PIECE) else self._ready - offset)

    def offsets(self, table_at: int) -> list[int]:
        """What is in the index or the table of samples, in the order of their positions."""
        table = memoryview(self.read(table_at, self.geometry.index_size * layout.U32.size)).cast("I")
        return list(dict.fromkeys(filter(None, table)))

    def lock_on(self, byte: int) -> int:
        """The kind of lock that others have. In doubt there is one, or a running call would read as abandoned."""
        with suppress(OSError):
            answer = fcntl.fcntl(self.fd, fcntl.F_OFD_GETLK, lock_request(fcntl.F_WRLCK, byte))
            if (kind := int(_FLOCK.unpack(answer)[0])) != fcntl.F_UNLCK or self.is_open():
                return kind
        return fcntl.F_RDLCK

    def now(self) -> int:
        """Unix time in ns, never negative."""
        if self.geometry.manual_clock:
            return self.u64(layout.MANUAL_NOW_AT) % 2**62
        monotonic = time.clock_gettime_ns(time.CLOCK_MONOTONIC) - self._time_shift
        return (monotonic + self.geometry.clock_offset) % 2**62
