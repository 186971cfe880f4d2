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
from forkmeter_exporter._scrape.exposition import PROTOBUF
from tests.support.servers import Server

MANY_SERIES, MOST_SERIES, MANY_WORKERS = 10_000, 100_000, 64
IDLE_SECONDS = 60  # long enough to hold one turn of the traffic log


def collector_of(stack: ExitStack, series: int, workers: int) -> Server:
    app = stack.enter_context(forkmeter.testing.App(real_clock=True))
    stack.enter_context(live_workers(workers, lambda: record(series)))
    assert app.figures().calls == series * workers
    return stack.enter_context(real_servers()).collector("--app", app.name)


def peak_megabytes(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 / 1e6


def report_most(small: Server, large: Server, what: str) -> None:
    for title, options in (
        ("gzip", {}),
        ("no compression", {"encoding": "identity"}),
        ("protobuf", {"accept": PROTOBUF}),
    ):
        few, most = seconds_each(*(getter(each.port, **options) for each in (small, large)), rounds=5)
        report_cost(f"/metrics with {title} at {MOST_SERIES} {what}", most, f"{MANY_SERIES}", few, at_most=12)
    report_figure(
        peak_megabytes(large.process.pid), "MB resident at the peak, the mapped segment included", under=150
    )


def own_histograms() -> None:
    """Three of 10,000 label sets each."""
    from forkmeter.prometheus import Histogram

    for name in "abc":
        histogram = Histogram(name, "", ["route"], registry=None)
        for number in range(MANY_SERIES):
            histogram.labels(f"/route/{number}").observe(number / 1000)


def report_own(stack: ExitStack) -> None:
    app = stack.enter_context(forkmeter.testing.App(real_clock=True))
    stack.enter_context(live_workers(1, own_histograms))
    collector = stack.enter_context(real_servers()).collector("--app", app.name)
    assert getter(collector.port, encoding="identity")().count(b"_count{") == 3 * MANY_SERIES
    print(f"Three of the app's own histograms, of {MANY_SERIES} label sets each")
    report_figure(1000 * seconds_each(getter(collector.port), rounds=5)[0], "ms for a scrape")
    report_figure(peak_megabytes(collector.process.pid), "MB resident at the peak")


def report_usage(pid: int) -> None:
    process = psutil.Process(pid)
    before = sum(process.cpu_times()[:2])
    time.sleep(IDLE_SECONDS)
    idle = (sum(process.cpu_times()[:2]) - before) / IDLE_SECONDS
    print(f"Collector at {MANY_SERIES} series")
    report_figure(process.memory_info().rss / 1e6, "MB resident between scrapes", under=150)
    report_figure(peak_megabytes(pid), "MB resident at the peak, the mapped segment included", under=150)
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
    with ExitStack() as stack:
        report_most(collector_of(stack, MANY_SERIES, 1), collector_of(stack, MOST_SERIES, 1), "series")
        report_own(stack)
