"""Room on a history file's disk.

Even a deletion needs room in SQLite, so a file that filled its disk could never free any. History therefore
stops growing a little short of that, and keeps a reserve for when something else takes the rest.
"""

import os
import shutil
from contextlib import suppress
from enum import IntEnum
from pathlib import Path

_LARGEST_UNIT = 4 * 2**20


class Need(IntEnum):
    """The units that must be free for a write to begin. What is inside can so move on when no more may enter."""

    NOTHING = 0  # it frees room
    PASSAGE = 2  # it takes documents to their next stage
    ENTRY = 4  # it brings new ones


class Room:
    """The disk as it is now. A `unit` is the reserve's size: 4 MiB, or less on a small disk."""

    def __init__(self, database: Path) -> None:
        database = database.resolve()
        disk = shutil.disk_usage(database.parent)
        # Some file systems tell no size.
        size, free = (disk.total, disk.free) if disk.total else (2**50, 2**50)
        self.unit, self.free = min(size // 32, _LARGEST_UNIT), free
        self._reserve = Path(f"{database}-reserve")

    def has(self, size: int, need: Need) -> bool:
        return self.free - size >= need * self.unit

    def keep_reserve(self) -> None:
        with suppress(OSError):
            if self.has(self.unit, Need.PASSAGE) and not (
                self._reserve.exists() and self._reserve.stat().st_size
            ):
                with self._reserve.open("wb") as file:
                    os.posix_fallocate(file.fileno(), 0, self.unit)

    def spend_reserve(self) -> None:
        with suppress(OSError):
            self._reserve.unlink()
            self.free += self.unit
