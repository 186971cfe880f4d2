"""Beside libraries that count within one process, and so do a smaller job."""

import importlib.util
from typing import Any

import prometheus_client
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

import forkmeter.prometheus
import forkmeter.testing
from benchmarks import work
from benchmarks.measure import report_faster, seconds_each
from benchmarks.processes import getter, live_workers, real_servers, serve
from benchmarks.work import LABEL_SETS

OWN_METRICS = ("counter.inc()", "histogram.observe(0.3)", "calls.labels(resource, origin, code).inc()")
OPENTELEMETRY_CALL = """
in_flight.add(1, {"resource": resource})
began = perf_counter()
duration.record(perf_counter() - began, {"resource": resource, "request_code": code})
calls.add(1, {"resource": resource, "origin": origin, "request_code": code})
in_flight.add(-1, {"resource": resource})
"""


def names_of(client: Any, registry: Any) -> dict[str, Any]:
    names = work.client_names(client, registry)
    return names | {
        "counter": names["calls"].labels("/", "", ""),
        "histogram": names["duration"].labels("/", ""),
    }


def recording(client: Any, title: str) -> None:
    with forkmeter.testing.App(real_clock=True):
        theirs = names_of(client, client.CollectorRegistry())
        costs = seconds_each(work.CALL, work.CLIENT_CALL, names=theirs)
        report_faster(work.TITLE, costs[0], title, costs[1])
        both = theirs | {f"our_{name}": each for name, each in names_of(forkmeter.prometheus, None).items()}
        for statement in OWN_METRICS:
            costs = seconds_each(f"our_{statement}", statement, names=both)
            report_faster(statement, costs[0], title, costs[1])


def scraping(client: Any, title: str) -> None:
    """Neither side compresses, since promrs has no server of its own to do that."""
    registry = client.CollectorRegistry()
    work.record(LABEL_SETS, work.CLIENT_CALL, work.client_names(client, registry))

    def wsgi(environ: Any, start_response: Any) -> list[bytes]:
        start_response("200 OK", [("Content-Type", "text/plain")])
        return [client.generate_latest(registry)]

    with (
        forkmeter.testing.App(real_clock=True) as app,
        live_workers(1, lambda: work.record(LABEL_SETS)),
        real_servers() as servers,
    ):
        ports = servers.collector("--app", app.name).port, serve(servers, wsgi)
        scrapers = [getter(port, encoding="identity") for port in ports]
        ours, theirs = seconds_each(*scrapers)
        our_size, their_size = (len(each()) / 1e6 for each in scrapers)
    report_faster(f"Uncompressed scrape of {LABEL_SETS} label sets", ours, title, theirs)
    work_done = f"The same for each MB, of {our_size:.2f} and {their_size:.2f}"
    report_faster(work_done, ours / our_size, title, theirs / their_size, at_least=1)


def opentelemetry() -> None:
    meter = MeterProvider([InMemoryMetricReader()]).get_meter("benchmark")
    names = work.client_names(prometheus_client, None) | {
        "calls": meter.create_counter("calls"),
        "duration": meter.create_histogram("seconds"),
        "in_flight": meter.create_up_down_counter("in_flight"),
    }
    with forkmeter.testing.App(real_clock=True):
        ours, theirs = seconds_each(work.CALL, OPENTELEMETRY_CALL, names=names)
    report_faster(work.TITLE, ours, "the OpenTelemetry SDK", theirs)


if __name__ == "__main__":
    assert prometheus_client.values.ValueClass is prometheus_client.values.MutexValue
    opentelemetry()
    for benchmark in (recording, scraping):
        benchmark(prometheus_client, "prometheus_client in one process")
        if importlib.util.find_spec("promrs"):
            benchmark(importlib.import_module("promrs"), "promrs")
        else:
            print("Beside promrs\n    not measured: it needs Python 3.12")
