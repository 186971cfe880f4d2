"""Rule documents and the operator's other changes.

A writer takes a shelf's lock, zeroes its number, writes, and gives it a number that was never used before.
A reader checks the number on both sides of its copy. A killed writer leaves an empty shelf.
"""

import errno
import fcntl
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager

from forkmeter._native import compare_and_swap
from forkmeter._segment.layout1 import layout
from forkmeter._segment.layout1.file import File, lock_request
from forkmeter._segment.layout1.layout import SHELF, SHELVES_AT

# A retry needs the rules to change during one reading.
_TRIES = 8
_SMALLEST_BUFFER = 1024


def _shelves(file: File) -> Iterator[tuple[int, ...]]:
    return SHELF.iter_unpack(file.read(SHELVES_AT, layout.SHELVES * SHELF.size))


def read(file: File) -> list[tuple[int, int, bool, bytes]] | None:
    for _ in range(_TRIES):
        written, documents = file.u64(layout.DOCUMENTS_WRITTEN_AT), []
        numbers = [number for number, *_ in _shelves(file)]
        for shelf, (_, offset, _, length) in enumerate(_shelves(file)):
            if numbers[shelf] and length <= layout.LARGEST_DOCUMENT and file.has(offset, length):
                is_held = file.lock_on(layout.LOCK_SHELVES + shelf) == fcntl.F_RDLCK
                data = file.read(offset, length)
                if file.u64(SHELVES_AT + shelf * SHELF.size) == numbers[shelf]:
                    documents.append((shelf, numbers[shelf], is_held, data))
        file.check_header()
        # A new document in a shelf already passed, and its forerunner's shelf reused, would hide both.
        if file.u64(layout.DOCUMENTS_WRITTEN_AT) == written:
            return documents
    return None


@contextmanager
def _header(file: File) -> Iterator[mmap.mmap]:
    """Mapped for `compare_and_swap` alone, which survives a truncated file."""
    file.check_header()
    if not file.is_open():
        raise file.damaged()
    if fcntl.fcntl(file.fd, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDWR:
        raise ValueError(f"{file.path} is open read-only")
    try:
        header = mmap.mmap(file.fd, layout.HEADER_BYTES)
    except ValueError:
        raise file.damaged() from None
    with header:
        yield header
    file.check_header()


def _count_up(header: mmap.mmap, at: int) -> int:
    seen = 0
    while (found := compare_and_swap(header, at, 8, seen, seen + 1)) != seen:
        seen = found
    return seen + 1


def set_choice(file: File, at: int, choice: int) -> None:
    with _header(file) as header:
        os.pwrite(file.fd, layout.U32.pack(choice), at)
        _count_up(header, layout.CHANGE_COUNT_AT)


def _no_room() -> OSError:
    return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _allocate(file: File, header: mmap.mmap, size: int) -> int:
    top = file.u32(layout.TOP_AT)
    # A failed swap means that another process got memory, which cannot go on for ever.
    while file.geometry.arena_at <= top <= file.geometry.size - size and not top % layout.LINE:
        ready, wanted = file.u32(layout.READY_AT), layout.round_up(top + size, layout.CHUNK)
        if ready < wanted:
            os.posix_fallocate(file.fd, ready, wanted - ready)
        while (
            ready < wanted and (found := compare_and_swap(header, layout.READY_AT, 4, ready, wanted)) != ready
        ):
            ready = found
        if (found := compare_and_swap(header, layout.TOP_AT, 4, top, top + size)) == top:
            return top
        top = found
    raise _no_room()


def _fill(file: File, header: mmap.mmap, at: int, data: bytes) -> None:
    _, offset, capacity, _ = SHELF.unpack(file.read(at, SHELF.size))
    if capacity < len(data) or not file.has(offset, capacity):
        # Doubling bounds what is left behind, however often the rules grow.
        capacity = max(_SMALLEST_BUFFER, 1 << (len(data) - 1).bit_length())
        offset = _allocate(file, header, capacity)
    if os.pwrite(file.fd, data, offset) < len(data):
        raise _no_room()
    os.pwrite(file.fd, SHELF.pack(0, offset, capacity, len(data)), at)


@contextmanager
def _locked(file: File, byte: int) -> Iterator[bool]:
    """Through a descriptor of its own, since threads and forks that share one would not keep each other out."""
    with open(os.open(f"/proc/self/fd/{file.fd}", os.O_RDWR), "rb", buffering=0) as own:
        try:
            fcntl.fcntl(own, fcntl.F_OFD_SETLK, lock_request(fcntl.F_WRLCK, byte))
        except BlockingIOError:
            yield False
            return
        try:
            yield True
        finally:
            # Closing is not enough if another thread has forked meanwhile.
            fcntl.fcntl(own, fcntl.F_OFD_SETLK, lock_request(fcntl.F_UNLCK, byte))


def write(file: File, shelf: int, expected_number: int, data: bytes) -> bool:
    if not 0 <= shelf < layout.SHELVES:
        raise ValueError(f"there is no document shelf {shelf}")
    if len(data) > layout.LARGEST_DOCUMENT:
        raise _no_room()
    at = SHELVES_AT + shelf * SHELF.size
    with _header(file) as header, _locked(file, layout.LOCK_SHELVES + shelf) as is_locked:
        if not is_locked or compare_and_swap(header, at, 8, expected_number, 0) != expected_number:
            return False
        _fill(file, header, at, data)
        compare_and_swap(header, at, 8, 0, _count_up(header, layout.DOCUMENTS_WRITTEN_AT))
        _count_up(header, layout.CHANGE_COUNT_AT)
    return True
