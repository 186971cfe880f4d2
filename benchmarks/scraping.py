"""The time of one scrape over HTTP, with each side in a process of its own, and new figures before each scrape."""

import os
import random
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from importlib import import_module

import prometheus_client
from prometheus_client.multiprocess import MultiProcessCollector

import forkmeter.testing
from benchmarks import peer, work
from benchmarks.measure import report_cost, report_faster, seconds_each, typical
from benchmarks.processes import fork, getter, live_workers, real_servers, serve
from benchmarks.work import CALL, CLIENT_CALL, LABEL_SETS, WORKERS, record
from forkmeter._segment import files
from forkmeter_exporter._scrape.exposition import PROTOBUF
from tests.support.processes import Children

RECYCLED, ROUNDS = 1000, 15


def changing(change: Callable[[], object], *scrapers: Callable[[], bytes]) -> list[float]:
    """Each one's median time. Every answer must differ from the one before."""
    rounds, answers = [], {scraper: scraper() for scraper in scrapers}
    for _ in range(ROUNDS):
        change()
        seconds = {}
        for scraper in random.sample(scrapers, len(scrapers)):
            began = time.perf_counter()
            answer = scraper()
            seconds[scraper] = time.perf_counter() - began
            assert answer != answers[scraper]
            answers[scraper] = answer
        rounds.append([seconds[scraper] for scraper in scrapers])
    return typical(rounds)


def multiprocess_wsgi() -> object:
    registry = prometheus_client.CollectorRegistry()
    MultiProcessCollector(registry)
    return prometheus_client.make_wsgi_app(registry)


def _use_our_classes() -> None:
    """In a fork, since importing them changes prometheus_client."""
    global _ours
    ours = import_module("forkmeter.prometheus")
    ours.install()
    _ours = work.client_names(ours, prometheus_client.REGISTRY, multiprocess_mode="livesum")


def _record_ours() -> None:
    record(LABEL_SETS, CLIENT_CALL, _ours)


def _our_wsgi(*, is_multiprocess: bool) -> Callable[..., object]:
    made = []

    def wsgi(*request: object) -> object:
        if not made:
            _use_our_classes()
            _record_ours()
            made.append(multiprocess_wsgi() if is_multiprocess else prometheus_client.make_wsgi_app())
        return made[0](*request)

    return wsgi


def beside_the_peer() -> None:
    with ExitStack() as stack:
        servers, children = stack.enter_context(real_servers()), stack.enter_context(Children())
        record_theirs = partial(record, LABEL_SETS, CLIENT_CALL, peer.NAMES)
        stack.enter_context(live_workers(WORKERS - 1, record_theirs))
        theirs = serve(stack, multiprocess_wsgi())
        plain = partial(getter, encoding="identity")
        title = f"{LABEL_SETS} label sets from {WORKERS} workers"

        with (
            forkmeter.testing.App(real_clock=True) as app,
            live_workers(WORKERS - 1, partial(record, LABEL_SETS)),
        ):
            port = servers.collector("--app", app.name).port
            change = partial(record, LABEL_SETS, CALL + CLIENT_CALL, peer.NAMES)
            change()
            scrapers = plain(port), plain(theirs), getter(port), getter(theirs), getter(port, accept=PROTOBUF)
            costs = changing(change, *scrapers)
            assert app.figures().calls == LABEL_SETS * (WORKERS + ROUNDS)
            report_faster(f"Scrape of {title}, uncompressed", costs[0], peer.NAME, costs[1], at_least=150)
            print("    {:.2f} MB, against {:.2f}".format(*(len(each()) / 1e6 for each in scrapers[:2])))
            report_faster("The same with gzip", costs[2], peer.NAME, costs[3])
            report_cost("In protobuf, with native histograms too", costs[4], "text", costs[2])

        with forkmeter.testing.App(real_clock=True) as app:
            workers = [children.fork() for _ in range(WORKERS - 2)]
            for worker in workers:
                worker.run(_use_our_classes)
                worker.run(_record_ours)
            ports = [serve(stack, _our_wsgi(is_multiprocess=each)) for each in (True, False)]
            scrapers = map(plain, (theirs, servers.collector("--app", app.name).port, *ports))
            peers, *costs = changing(lambda: (workers[0].run(_record_ours), record_theirs()), *scrapers)
        places = "the collector", "the app's MultiProcessCollector", "the app's default registry"
        for place, cost, target in zip(places, costs, (100, 20, 20), strict=True):
            report_faster(
                f"The app's own metrics, {title}, from {place}", cost, peer.NAME, peers, at_least=target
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
