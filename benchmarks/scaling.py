"""How the collector's time and memory grow with series and workers."""

import re
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

import forkmeter.testing
from benchmarks.measure import report_cost, report_figure, seconds_each
from benchmarks.processes import getter, live_workers, real_servers
from benchmarks.work import LABEL_SETS, WORKERS, record
from tests.support.servers import Server

MANY_SERIES, MANY_WORKERS = 10_000, 64
IDLE_SECONDS = 60  # long enough to hold one turn of the traffic log


def collector_of(stack: ExitStack, series: int, workers: int) -> Server:
    app = stack.enter_context(forkmeter.testing.App(real_clock=True))
    stack.enter_context(live_workers(workers, lambda: record(series)))
    assert app.figures().calls == series * workers
    return stack.enter_context(real_servers()).collector("--app", app.name)


def report_usage(pid: int) -> None:
    process = psutil.Process(pid)
    before = sum(process.cpu_times()[:2])
    time.sleep(IDLE_SECONDS)
    idle = (sum(process.cpu_times()[:2]) - before) / IDLE_SECONDS
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024
    print(f"Collector at {MANY_SERIES} series")
    report_figure(process.memory_info().rss / 1e6, "MB resident between scrapes", under=150)
    report_figure(peak / 1e6, "MB resident at the peak, the mapped segment included", under=150)
    report_figure(100 * idle, "% of a core when idle", under=1)


if __name__ == "__main__":
    with ExitStack() as stack:
        sizes = (LABEL_SETS, WORKERS), (MANY_SERIES, WORKERS), (LABEL_SETS, MANY_WORKERS)
        collectors = [collector_of(stack, *size) for size in sizes]
        for path in ("/tree", "/metrics"):  # the tree first, while its minute window holds the calls
            base, series, workers = seconds_each(*(getter(each.port, path) for each in collectors))
            report_cost(f"{path} at {MANY_SERIES} series", series, f"{LABEL_SETS} series", base, at_most=12)
            report_cost(f"{path} at {MANY_WORKERS} workers", workers, f"{WORKERS} workers", base, at_most=1.5)
        report_usage(collectors[1].process.pid)
