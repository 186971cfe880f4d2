"""When the app has ended, seen from a process that is not its parent.

The app is at first the process that `forkmeter run` became. It may hand over to an heir, as gunicorn's master does
after USR2 and as any server does that makes itself a daemon. To find one, the app is given the end of a pipe, which
nothing is written to and its descendants inherit. Of those that still hold it a moment after the app's process has
ended, the oldest is the heir, unless it is a mere worker: a fork that has neither run a program nor left the session.
"""

import fcntl
import os
import select
from contextlib import suppress
from typing import NamedTuple

_HANDOVER_SECONDS = 1  # for a daemon to fork twice and leave its session
_FORKED_WITHOUT_EXEC = 0x40  # the kernel's PF_FORKNOEXEC
_FIRST_SPARE_FD = 64  # above those that systemd passes and that shell scripts name


class _Process(NamedTuple):
    began: int
    pid: int
    session: int
    is_a_fork: bool


def _read(entry: object) -> _Process | None:
    try:
        with open(f"/proc/{entry}/stat", "rb") as file:
            head, _, tail = file.read().rpartition(b")")
    except (FileNotFoundError, ProcessLookupError):
        return None
    fields = tail.split()
    if not fields or fields[0] in b"ZX":
        return None
    is_a_fork = bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)
    return _Process(int(fields[19]), int(head.split()[0]), int(fields[3]), is_a_fork)


def _holds(pid: str, file: str) -> bool:
    with suppress(OSError):
        for fd in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                if os.readlink(f"/proc/{pid}/fd/{fd}") == file:
                    return True
    return False


def spare_pipe() -> tuple[int, int]:
    """Its numbers are out of the way, also of a standard stream that is closed."""
    reading, writing = first = os.pipe()
    try:
        return (
            fcntl.fcntl(reading, fcntl.F_DUPFD_CLOEXEC, _FIRST_SPARE_FD),
            fcntl.fcntl(writing, fcntl.F_DUPFD_CLOEXEC, _FIRST_SPARE_FD),
        )
    finally:
        for fd in first:
            os.close(fd)


def is_readable(fd: int, seconds: float) -> bool:
    waiting = select.poll()
    waiting.register(fd, select.POLLIN)
    return bool(waiting.poll(1000 * seconds))


class Lifetime:
    """Made by the process that becomes the app. A fork of it keeps `fd` open, and no more, and asks."""

    def __init__(self) -> None:
        self._app = _read("self")
        if not self._app:
            raise FileNotFoundError("/proc is not mounted")
        self.fd, inherited = spare_pipe()
        os.set_inheritable(inherited, True)

    def is_over(self) -> bool:
        if app := self._app:
            now = _read(app.pid)
            self._app = now if now and now.began == app.began else self._heir_of(app)
        return not self._app

    def _heir_of(self, app: _Process) -> _Process | None:
        if is_readable(self.fd, _HANDOVER_SECONDS):  # nobody holds the other end
            return None
        pipe, own = os.readlink(f"/proc/self/fd/{self.fd}"), os.readlink("/proc/self")
        holders = (pid for pid in os.listdir("/proc") if pid.isdigit() and pid != own and _holds(pid, pipe))
        heirs = (
            each
            for each in map(_read, holders)
            if each and (each.session != app.session or not each.is_a_fork)
        )
        return min(heirs, default=None)
