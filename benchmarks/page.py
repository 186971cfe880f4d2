"""How soon the web page is answered at 100,000 series, and what keeping their last quarter of an hour costs."""

import random
import re
import statistics
import subprocess
import sys
import threading
import time
from urllib.request import urlopen

import psutil

import forkmeter.testing
from benchmarks.measure import report_figure

ROUTES, CALLERS, BUSY = 5000, 20, 2000
VIEWS = {
    "The overview": "",
    "The overview, by p99": "sort=p99_ms",
    "An endpoint": "view=endpoint&name=/route/7",
}


def call(number: int) -> None:
    with forkmeter.entry(f"/route/{number // CALLERS}", origin=str(number % CALLERS), inbound=True):
        forkmeter.entry("query").exit()


def keep_calling(done: threading.Event) -> None:
    while not done.wait(0.1):
        for number in random.sample(range(BUSY), BUSY // 10):
            call(number)


def seconds_for(url: str) -> float:
    began = time.perf_counter()
    urlopen(url).read()
    return time.perf_counter() - began


def share_of_a_core(process: psutil.Process, seconds: float) -> float:
    process.cpu_percent()
    time.sleep(seconds)
    return process.cpu_percent()


if __name__ == "__main__":
    with forkmeter.testing.App(real_clock=True, max_series=120_000) as app:
        for number in range(ROUTES * CALLERS):
            call(number)
        threading.Thread(target=keep_calling, args=[done := threading.Event()], daemon=True).start()
        time.sleep(62)  # so that the collector finds them idle
        command = ["-m", "forkmeter_exporter", "collect", "--app", app.name, "--listen=127.0.0.1:0"]
        with subprocess.Popen(
            [sys.executable, *command, "--traffic-interval=0"], stderr=subprocess.PIPE, text=True
        ) as collector:
            try:
                [home] = re.findall(r"http://\S+", collector.stderr.readline())
                url, process = f"{home}/page/view?", psutil.Process(collector.pid)
                print(f"The first overview of {ROUTES * CALLERS:,} series, of which {BUSY:,} are busy")
                report_figure(seconds_for(url), "s")
                print("The collector, while no page is open")
                report_figure(share_of_a_core(process, 40), "% of a core")
                for title, query in VIEWS.items():
                    print(title)
                    times = [(time.sleep(2), seconds_for(url + query))[1] for _ in range(9)]
                    report_figure(1000 * statistics.median(times), "ms")
                report_figure(process.memory_info().rss / 1e6, "MB resident")
            finally:
                done.set()
                collector.terminate()
