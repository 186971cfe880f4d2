"""Which processes are alive, and their calls in flight.

A lane's new owner turns the last one's calls in flight into abandoned ones, takes the ALIVE lock, raises the
owner count, and only then begins calls. So with the lock free and the count unmoved, calls are abandoned for good.
"""

import fcntl
from collections import Counter
from itertools import compress

from forkmeter._segment.layout1 import layout
from forkmeter._segment.layout1.file import File

# A retry needs the lane to change hands during one read of it.
_TRIES = 16
_EMPTY_BLOCK = bytes(layout.BLOCK.size)


def _lane_at(file: File, number: int) -> int:
    return layout.HEADER_BYTES + number * file.geometry.lane_bytes


def _is_alive(file: File, number: int) -> bool:
    return file.lock_on(layout.LOCK_ALIVE + number * layout.LOCKS_PER_LANE) != fcntl.F_UNLCK


def owner_is_alive(file: File, owner: int) -> bool:
    owner_count, number = divmod(owner - 1, 2**layout.OWNER_LANE_BITS)
    shared = file.geometry.max_workers
    if number > shared:
        return False
    present = file.u64(_lane_at(file, number)) % 2 ** (32 - layout.OWNER_LANE_BITS)
    return (number == shared or present == owner_count) and _is_alive(file, number)


class Lanes:
    """Calls by their series' ordinal, and the fields of each live lane's row."""

    def __init__(self, file: File) -> None:
        self._file = file
        self.in_flight, self.abandoned = Counter[int](), Counter[int]()
        self.live: list[tuple[int, int, int, int, tuple[tuple[int, int], ...]]] = []
        for number in range(file.geometry.max_workers + 1):
            self._add(number)

    def _add(self, number: int) -> None:
        file, at = self._file, _lane_at(self._file, number)
        for tries in range(1, _TRIES + 1):
            if not (owner_count := file.u64(at)):
                return
            alive = tries == _TRIES or _is_alive(file, number)
            lane = file.read(at, layout.LANE.size + file.geometry.lane_blocks * layout.U32.size)
            words = self._words(lane)
            if alive or file.u64(at) == owner_count:
                break
        is_shared, running = number == file.geometry.max_workers, 0
        for ordinal, word in words:
            abandoned, unfinished = divmod(word, 2**32)
            self.abandoned[ordinal] += abandoned
            # The shared lane can come alive again unreaped, so there only a reaper makes calls abandoned.
            if alive or not is_shared:
                (self.in_flight if alive else self.abandoned)[ordinal] += unfinished
            running += unfinished
        if alive and not is_shared:
            _, pid_namespace, pid, list_at = layout.LANE.unpack_from(lane)
            self.live.append((number, pid, pid_namespace, running, self._listed(list_at)))

    def _words(self, lane: bytes) -> list[tuple[int, int]]:
        """Those that are not 0, with their ordinals."""
        found: list[tuple[int, int]] = []
        for block, offset in enumerate(memoryview(lane)[layout.LANE.size :].cast("I")):
            if offset and (data := self._file.allocated(offset, layout.BLOCK.size)) != _EMPTY_BLOCK:
                words = layout.BLOCK.unpack(data)
                found += compress(enumerate(words, block * layout.BLOCK_SERIES), words)
        return found

    def _listed(self, offset: int) -> tuple[tuple[int, int], ...]:
        if not self._file.has(offset, layout.LIST.size):
            return ()
        words = filter(None, layout.LIST.unpack(self._file.read(offset, layout.LIST.size)))
        return tuple((word % 2**layout.ORDINAL_BITS, word >> layout.ORDINAL_BITS) for word in words)
