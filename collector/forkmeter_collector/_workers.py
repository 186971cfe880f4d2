"""What the live workers use of the machine."""

import os
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import psutil

from forkmeter._rules import machine
from forkmeter_collector._values import Snapshot


class Usage(NamedTuple):
    """A figure is `None` where the kernel does not show it to this user."""

    lane: int
    cpu_seconds: float | None
    resident_bytes: float | None
    open_fds: float | None


# Making one reads /proc. What is asked of it goes by PID alone, so it serves a later process of that PID too.
_process = lru_cache(maxsize=256)(psutil.Process)


def _if_allowed(read: Callable[[], float]) -> float | None:
    try:
        return read()
    except (psutil.Error, OSError):
        return None


def _usage(lane: int, process: psutil.Process) -> Usage:
    return Usage(
        lane,
        _if_allowed(lambda: sum(process.cpu_times()[:2])),
        _if_allowed(lambda: process.memory_info().rss),
        # psutil lists every descriptor. Linux 6.2 and later give their number as the directory's size, to any user.
        _if_allowed(lambda: os.stat(f"/proc/{process.pid}/fd").st_size or process.num_fds()),
    )


def machine_usage() -> tuple[float, float]:
    """The load average and the share of the CPUs in use, as system rules see them."""
    sample = machine.sample()
    return sample.load, sample.cpu


def worker_usage(snapshot: Snapshot) -> Iterator[Usage]:
    """Leaves out workers in another PID namespace, where their number means another process."""
    namespace = os.stat("/proc/self/ns/pid").st_ino
    for lane in snapshot.lanes:
        if lane.pid_namespace == namespace:
            try:
                process = _process(lane.pid)
            except psutil.Error:
                continue
            yield _usage(lane.number, process)
