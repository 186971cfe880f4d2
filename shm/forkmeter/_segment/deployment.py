"""Which of an app's processes were started together.

A deployment is one start of a program, with the workers that it forks or that `multiprocessing` starts for it. Every
one of them finds the same number for it by itself, from when its first process began. A deployment that has workers
is a server.
"""

import os
from collections.abc import Collection
from typing import NamedTuple

from forkmeter._segment import files

IS_WORKER = 1  # marks the number of any process but the first; deployments.h relies on this layout
_TICK_BITS, _NAME_BITS = 36, 16
_FORKED_WITHOUT_EXEC = 0x40  # the kernel's PF_FORKNOEXEC
_MOST_ANCESTORS = 16

_found: tuple[int, int] | None = None  # the process that looked, and its marked number


class _Process(NamedTuple):
    pid: int
    parent: int
    session: int
    began: int  # in clock ticks since the boot
    was_started_as_a_worker: bool


def _read(pid: int, entry: object) -> _Process | None:
    try:
        with open(f"/proc/{entry}/stat", "rb") as stat, open(f"/proc/{entry}/cmdline", "rb") as command:
            fields = stat.read().rpartition(b")")[2].split()
            is_spawned = b"\0-c\0from multiprocessing." in command.read(4096)
    except OSError as error:
        files.reraise_unless_from_the_system(error)
        return None
    if len(fields) < 20:
        return None
    is_forked = bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)
    return _Process(pid, int(fields[1]), int(fields[3]), int(fields[19]), is_forked or is_spawned)


def _number(pid: int, began: int) -> int:
    return (began % (1 << _TICK_BITS) << _NAME_BITS | pid % ((1 << _NAME_BITS) - 1) + 1) << 1


def _find() -> int:
    process, mark = _read(os.getpid(), "self"), 0
    for _ in range(_MOST_ANCESTORS):
        if not (process and process.was_started_as_a_worker and process.parent):
            break
        if not (parent := _read(process.parent, process.parent)):  # `hidepid` keeps another user's from us
            return _number(process.parent, 0) | IS_WORKER
        if parent.session != process.session:  # a daemon, whose parent has no part in it
            break
        process, mark = parent, IS_WORKER
    return _number(process.pid, process.began) | mark if process else _number(os.getpid(), 0)


def marked() -> int:
    """The number of this process's deployment, with `IS_WORKER` if that applies."""
    global _found
    pid, number = _found = _found or (os.getpid(), _find())
    return number if pid == os.getpid() else number | IS_WORKER


def own() -> int:
    return marked() & ~IS_WORKER


def began(deployment: int) -> int:
    """In clock ticks since the boot; 0 if that is not known."""
    return deployment >> _NAME_BITS + 1


def standing(deployment: int, alive: Collection[int]) -> tuple[bool, bool, int]:
    """Where deployments disagree, the highest speaks for the app: a live one, then a server, then the oldest."""
    is_server = deployment | IS_WORKER in alive
    is_alive = is_server or deployment in alive
    return is_alive, is_server, -deployment if is_alive else 0
