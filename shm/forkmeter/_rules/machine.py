"""The machine's load and CPU use, for system rules. Whoever asks takes a new sample, at most once a second."""

import os
import time
from typing import NamedTuple

from forkmeter._segment.files import reraise_unless_from_the_system


class Sample(NamedTuple):
    taken: float = -1.0
    load: float = 0.0
    cpu: float = 0.0  # from 0 to 1, since the sample before: the machine's or, if larger, this process's
    busy_ticks: int = 0
    all_ticks: int = 0
    own_seconds: float = 0.0


_last = Sample()


def sample() -> Sample:
    global _last
    last, now = _last, time.monotonic()
    if now - last.taken >= 1 or now < last.taken:
        _last = last._replace(taken=now)
        try:
            with open("/proc/stat", "rb") as stat:
                user, nice, system, idle, waiting, *others = map(int, stat.readline().split()[1:9])
            with open("/proc/loadavg", "rb") as averages:
                load = float(averages.read().split()[0])
        except OSError as error:  # as when the process is out of descriptors; the last sample stands
            reraise_unless_from_the_system(error)
        else:
            busy, own = user + nice + system + sum(others), time.process_time()
            ticks = busy + idle + waiting
            machine = (busy - last.busy_ticks) / max(ticks - last.all_ticks, 1)
            process = (own - last.own_seconds) / (abs(now - last.taken) * len(os.sched_getaffinity(0)))
            cpu = min(max(machine, process), 1) if last.all_ticks else 0
            _last = Sample(now, load, cpu, busy, ticks, own)
    return _last
