"""The time of one scrape over HTTP, with each side in a process of its own behind the same server."""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.request import ProxyHandler, build_opener

import multiprocess
import waitress
from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.multiprocess import MultiProcessCollector

import forkmeter.testing
import forkmeter_exporter
from benchmarks import peer, recording
from benchmarks.measure import report_cost, report_faster, seconds_each

LABEL_SETS = 1000
WORKERS = 8
RECYCLED = 1000

fork = multiprocess.get_context("fork")


def record(statement: str, label_sets: int) -> None:
    """Every label set has its own resource, and so its own histogram: the largest scrape there can be."""
    compiled = compile(statement, "call", "exec")
    for number in range(label_sets):
        exec(compiled, recording.NAMES | peer.NAMES | {"resource": f"/route/{number}"})


def start(stack: ExitStack, target: Callable[[], object]) -> None:
    process = fork.Process(target=target)
    process.start()
    stack.callback(process.join)
    stack.callback(process.kill)


@contextmanager
def live_workers(count: int, *statements: str) -> Iterator[None]:
    done = fork.Barrier(count + 1)

    def work() -> None:
        for statement in statements:
            record(statement, LABEL_SETS)
        done.wait()
        fork.Event().wait()

    with ExitStack() as stack:
        for _ in range(count):
            start(stack, work)
        done.wait()
        yield


@contextmanager
def scraper(wsgi: Any) -> Iterator[Callable[[], bytes]]:
    with ExitStack() as stack, socket.create_server(("127.0.0.1", 0)) as door:
        start(stack, lambda: waitress.create_server(wsgi, sockets=[door]).run())
        url, opener = f"http://127.0.0.1:{door.getsockname()[1]}/metrics", build_opener(ProxyHandler({}))
        opener.addheaders = [("Accept-Encoding", "gzip")]  # as Prometheus asks
        yield lambda: opener.open(url).read()


def beside_the_peer() -> None:
    registry = CollectorRegistry()
    MultiProcessCollector(registry)
    with (
        forkmeter.testing.App(real_clock=True) as app,
        live_workers(WORKERS, recording.CALL, peer.CALL),
        scraper(forkmeter_exporter.make_wsgi_app([app.name])) as scrape_ours,
        scraper(make_wsgi_app(registry)) as scrape_theirs,
    ):
        assert app.figures().calls == LABEL_SETS * WORKERS
        ours, theirs = seconds_each(scrape_ours, scrape_theirs, rounds=7)
    report_faster(
        f"Scrape of {LABEL_SETS} label sets from {WORKERS} workers", ours, peer.NAME, theirs, at_least=10
    )


def after_recycling() -> None:
    with ExitStack() as stack:
        scrapers, sizes = [], []
        for recycled in (0, RECYCLED):
            app = stack.enter_context(forkmeter.testing.App(real_clock=True))
            for _ in range(recycled):
                worker = fork.Process(target=record, args=(recording.CALL, 100))
                worker.start()
                worker.join()
            stack.enter_context(live_workers(WORKERS, recording.CALL))
            scrapers.append(stack.enter_context(scraper(forkmeter_exporter.make_wsgi_app([app.name]))))
            sizes.append(os.stat(f"/dev/shm/forkmeter.{app.name}").st_blocks * 512)
        fresh, worn = seconds_each(*scrapers)
    report_cost(f"Scrape after {RECYCLED} recycled workers", worn, "a fresh app", fresh, at_most=1.2)
    print(f"    segment of {sizes[1]} bytes, against {sizes[0]}")


if __name__ == "__main__":
    beside_the_peer()
    after_recycling()
