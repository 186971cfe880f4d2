"""Segment files: their names, who may be trusted with one, and making, mapping and removing them."""

import grp
import mmap
import os
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import shared_memory
from types import FunctionType, SimpleNamespace

from forkmeter import _native
from forkmeter._errors import DamagedSegmentError, NoSegmentError, SegmentError
from forkmeter._segment.settings import Shape, is_app_name

DIRECTORY = "/dev/shm"
_PREFIX = "forkmeter."
# No app's name has this, so the first release takes no notice of such a file.
_SUFFIX = f"@{_native.LAYOUT}"


def path_of(app: str) -> str:
    return old_path_of(app) + _SUFFIX


def old_path_of(app: str) -> str:
    """Where the first release keeps its segment."""
    return f"{DIRECTORY}/{_PREFIX}{app}"


def list_apps() -> list[str]:
    try:
        files = os.listdir(DIRECTORY)
    except FileNotFoundError:
        return []
    names = {file.removeprefix(_PREFIX).removesuffix(_SUFFIX) for file in files if file.startswith(_PREFIX)}
    return sorted(filter(is_app_name, names))


def time_shift() -> int:
    """How far this process's time namespace moves CLOCK_MONOTONIC, in nanoseconds."""
    with suppress(FileNotFoundError, PermissionError), open("/proc/self/timens_offsets", "rb") as offsets:
        for clock, seconds, nanoseconds in map(bytes.split, offsets):
            if clock == b"monotonic":
                return int(seconds) * 10**9 + int(nanoseconds)
    return 0


def host_monotonic_ns() -> int:
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC) - time_shift()


def _initialise(memory: mmap.mmap, shape: Shape, manual_now_ns: int = 0) -> None:
    # Not time.time_ns(), which an app's tests may have frozen.
    now = time.clock_gettime_ns(time.CLOCK_REALTIME)
    _native.initialise(memory, shape, now - host_monotonic_ns(), manual_now_ns or now, bool(manual_now_ns))


def reraise_unless_from_the_system(error: OSError) -> None:
    """An app's signal handler can raise `TimeoutError` anywhere, and the app must get it."""
    if error.errno is None:
        raise error


@contextmanager
def opened(path: str, flags: int) -> Iterator[int]:
    """An app's file. Anyone can put anything under its name, so this follows no link and opens no pipe."""
    try:
        fd = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        app = path.removeprefix(old_path_of("")).removesuffix(_SUFFIX)
        raise NoSegmentError(f"app {app!r} has recorded nothing yet: there is no {path}") from None
    except OSError as error:
        reraise_unless_from_the_system(error)
        cause = "it is a symbolic link" if os.path.islink(path) else error.strerror
        raise SegmentError(f"cannot open {path}: {cause}") from None
    try:
        mode = os.fstat(fd).st_mode
        if not stat.S_ISREG(mode):
            raise SegmentError(f"{path} is not a regular file")
        yield fd
    finally:
        os.close(fd)


def refuse_if_public(fd: int, path: str) -> None:
    if (mode := stat.S_IMODE(os.fstat(fd).st_mode)) & stat.S_IRWXO:
        raise SegmentError(f"{path} is open to all users (mode {mode:04o}), so it is not trusted")


def group_id(group: str | int) -> int:
    try:
        return group if isinstance(group, int) else grp.getgrnam(group).gr_gid
    except (KeyError, ValueError):
        raise SegmentError(f"there is no group {group!r}") from None


def create(app: str, shape: Shape, manual_now_ns: int = 0) -> None:
    """Make the app's segment, unless another process gets there first.

    The file gets its name only when it is complete, so a kill leaves nothing behind.
    """
    size, first_bytes = _native.plan(shape)
    directory = os.open(DIRECTORY, os.O_PATH | os.O_DIRECTORY)
    try:
        with open(os.open(".", os.O_TMPFILE | os.O_RDWR, dir_fd=directory), "rb", buffering=0) as file:
            fd = file.fileno()
            os.fchmod(fd, 0o600)
            os.ftruncate(fd, size)
            os.posix_fallocate(fd, 0, first_bytes)
            with mmap.mmap(fd, size) as memory:
                _initialise(memory, shape, manual_now_ns)
            with suppress(FileExistsError):
                os.link(f"/proc/self/fd/{fd}", _PREFIX + app + _SUFFIX, dst_dir_fd=directory)
    finally:
        os.close(directory)


class _Memory(shared_memory.SharedMemory):
    """Shared memory that outlives this process whatever happens to it."""

    _fd: int
    _mark = 0
    # Mappings whose descriptors the app has closed. Freeing one would close whatever has those numbers now.
    _stranded: list[object] = []  # noqa: RUF012
    _seek, _close = staticmethod(os.lseek), staticmethod(os.close)
    _FROM_HERE, _Error = os.SEEK_CUR, OSError

    def __init__(self, name: str) -> None:
        # The resource tracker unlinks a segment when any process that attached exits.
        if sys.version_info >= (3, 13):
            super().__init__(name, track=False)
        else:
            stock = shared_memory.SharedMemory.__init__
            untracked = {**stock.__globals__, "resource_tracker": SimpleNamespace(register=lambda *_: None)}
            FunctionType(stock.__code__, untracked, None, stock.__defaults__)(self, name)
        # A position that only this descriptor has tells it from a later one with the same number.
        self._mark = os.lseek(self._fd, id(self), os.SEEK_SET)

    def unlink(self) -> None:
        """Do nothing. The stock class calls this when it fails to attach."""

    def __del__(self) -> None:
        # A subinterpreter's last one is freed after its modules are emptied, so this uses no global.
        try:
            if not self._mark or self._seek(self._fd, 0, self._FROM_HERE) == self._mark:
                if self._fd >= 0:
                    self._close(self._fd)
                return
        except self._Error:
            pass
        self._stranded.append(self.__dict__.copy())


def _refuse_if_empty(fd: int, app: str) -> None:
    if not os.fstat(fd).st_size:
        raise DamagedSegmentError(f"{path_of(app)} is empty")


def map_for_writing(fd: int, app: str) -> _native.Segment:
    """The segment open as `fd`. Raises `FileNotFoundError` if its name has meanwhile gone to another."""
    _refuse_if_empty(fd, app)
    try:
        memory = _Memory(_PREFIX + app + _SUFFIX)
    except ValueError:
        _refuse_if_empty(fd, app)
        raise
    if not os.path.sameopenfile(fd, memory._fd):
        raise FileNotFoundError
    assert memory.buf is not None
    return _native.Segment(memory.buf, memory, memory._fd, path_of(app), time_shift())


def refuse_unless_writable(path: str) -> None:
    if os.path.isfile(path) and not os.access(path, os.W_OK, effective_ids=True):
        raise SegmentError(
            f"cannot write to {path}: be the app's user, or set FORKMETER_GROUP_WRITABLE for the app"
        )


def map_for_control(app: str) -> _native.Segment:
    """The app's segment, for an operator to change without becoming one of its workers."""
    refuse_unless_writable(path := path_of(app))
    with opened(path, os.O_RDWR) as fd:
        refuse_if_public(fd, path)
        try:
            return map_for_writing(fd, app)
        except OSError as error:
            raise SegmentError(
                f"cannot map {path_of(app)}: {error.strerror or 'it was just replaced'}"
            ) from None


def map_for_reading(app: str) -> _native.Segment:
    """The app's segment as it is named right now. Dropping the result unmaps it."""
    path = path_of(app)
    # Closing a second descriptor would end the POSIX locks of a worker that dropped root.
    if (own := _native.attached()) and own.path == path and own.is_current():
        return own
    with opened(path, os.O_RDONLY) as fd:
        refuse_if_public(fd, path)
        _refuse_if_empty(fd, app)
        try:
            memory = mmap.mmap(fd, 0, prot=mmap.PROT_READ)
            keeper = _Descriptor(os.dup(fd))
            return _native.Segment(memory, keeper, keeper, path, time_shift())
        except (OSError, ValueError) as error:
            raise SegmentError(f"cannot map {path}: {error}") from None


class _Descriptor(int):
    def __del__(self) -> None:
        os.close(self)


def map_private(shape: Shape) -> _native.Segment:
    memory = mmap.mmap(-1, _native.plan(shape)[0], flags=mmap.MAP_PRIVATE)
    _initialise(memory, shape)
    return _native.Segment(memory, None, -1, "", time_shift())


def _remove(path: str) -> None:
    try:
        try:
            with opened(path, os.O_RDWR) as fd:
                if _native.discard(fd, path, True) == "discarded":
                    return
        except NoSegmentError:
            raise
        except SegmentError:
            pass
        os.unlink(path)
    except OSError as error:
        raise SegmentError(f"cannot remove {path}: {error.strerror}") from None


def remove(app: str) -> None:
    """Take the app's segments away, with their totals. Its running workers start anew with their next call."""
    try:
        _remove(old_path_of(app))  # first, or a worker would carry its totals into a new one
    except NoSegmentError:
        _remove(path_of(app))
    else:
        with suppress(NoSegmentError):
            _remove(path_of(app))
