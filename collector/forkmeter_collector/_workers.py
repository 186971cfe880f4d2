"""What the live workers use of the machine."""

import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from forkmeter._rules import machine
from forkmeter_collector._values import Snapshot


class Usage(NamedTuple):
    """A figure is `None` where the kernel does not show it to this user."""

    lane: int
    cpu_seconds: float | None
    resident_bytes: float | None
    open_fds: float | None


def _usage(lane: int, pid: int) -> Usage:
    """The fields are those of proc_pid_stat(5). psutil has no wheel for free-threaded CPython on musl."""
    process = Path(f"/proc/{pid}")
    times = (process / "stat").read_bytes().rpartition(b")")[2].split()[11:13]
    pages = int((process / "statm").read_bytes().split()[1])
    try:
        # Linux 6.2 and later give the number of descriptors as the directory's size, to any user.
        fds = (process / "fd").stat().st_size or len(os.listdir(process / "fd"))
    except OSError:
        fds = None
    return Usage(lane, sum(map(int, times)) / os.sysconf("SC_CLK_TCK"), pages * mmap.PAGESIZE, fds)


def machine_usage() -> tuple[float, float]:
    """The load average and the share of the CPUs in use, as system rules see them."""
    sample = machine.sample()
    return sample.load, sample.cpu


def worker_usage(snapshot: Snapshot) -> Iterator[Usage]:
    """Leaves out workers in another PID namespace, where their number means another process."""
    namespace = os.stat("/proc/self/ns/pid").st_ino
    for lane in snapshot.lanes:
        if lane.pid_namespace == namespace:
            with suppress(OSError):  # it has ended, or `hidepid` keeps it from us
                yield _usage(lane.number, lane.pid)
