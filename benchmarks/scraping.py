"""The time of one scrape over HTTP, with each side in a process of its own."""

import os
from contextlib import ExitStack

from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.multiprocess import MultiProcessCollector

import forkmeter.testing
from benchmarks import peer
from benchmarks.measure import report_cost, report_faster, seconds_each
from benchmarks.processes import fork, getter, live_workers, real_servers, serve
from benchmarks.work import CALL, CLIENT_CALL, LABEL_SETS, WORKERS, record
from forkmeter._segment import files

RECYCLED = 1000


def beside_the_peer() -> None:
    registry = CollectorRegistry()
    MultiProcessCollector(registry)
    with (
        forkmeter.testing.App(real_clock=True) as app,
        live_workers(WORKERS, lambda: record(LABEL_SETS, CALL + CLIENT_CALL, peer.NAMES)),
        real_servers() as servers,
    ):
        assert app.figures().calls == LABEL_SETS * WORKERS
        ports = servers.collector("--app", app.name).port, serve(servers, make_wsgi_app(registry))
        ours, theirs = seconds_each(*map(getter, ports))
    report_faster(
        f"Scrape of {LABEL_SETS} label sets from {WORKERS} workers", ours, peer.NAME, theirs, at_least=50
    )


def after_recycling() -> None:
    with ExitStack() as stack:
        servers, scrapers, sizes = stack.enter_context(real_servers()), [], []
        for recycled in (0, RECYCLED):
            app = stack.enter_context(forkmeter.testing.App(real_clock=True))
            for _ in range(recycled):
                worker = fork.Process(target=record, args=(100,))
                worker.start()
                worker.join()
            stack.enter_context(live_workers(WORKERS, lambda: record(LABEL_SETS)))
            scrapers.append(getter(servers.collector("--app", app.name).port))
            sizes.append(os.stat(files.path_of(app.name)).st_blocks * 512)
        fresh, worn = seconds_each(*scrapers)
    report_cost(f"Scrape after {RECYCLED} recycled workers", worn, "a fresh app", fresh, at_most=1.2)
    print(f"    segment of {sizes[1]} bytes, against {sizes[0]}")


if __name__ == "__main__":
    beside_the_peer()
    after_recycling()
