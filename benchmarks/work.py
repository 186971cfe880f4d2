"""One call, as each library records it."""

from time import perf_counter
from typing import Any

import forkmeter

LABEL_SETS, WORKERS = 1000, 8  # of a scrape

TITLE = "One call: count, duration and in-flight gauge"
NAMES = {"entry": forkmeter.entry, "resource": "/orders/<id>", "origin": "mobile", "code": "GET"}
CALL = "with entry(resource, origin=origin, request_code=code): pass"

# Written out, which is faster than prometheus_client's own track_inprogress() and time().
CLIENT_CALL = """
gauge = in_flight.labels(resource)
gauge.inc()
began = perf_counter()
duration.labels(resource, code).observe(perf_counter() - began)
calls.labels(resource, origin, code).inc()
gauge.dec()
"""


def client_names(client: Any, registry: Any, **gauge_options: str) -> dict[str, Any]:
    """What `CLIENT_CALL` needs, from a module with prometheus_client's interface."""
    return NAMES | {
        "calls": client.Counter("calls", "Calls.", ["resource", "origin", "request_code"], registry=registry),
        "duration": client.Histogram(
            "seconds", "Durations.", ["resource", "request_code"], registry=registry
        ),
        "in_flight": client.Gauge("in_flight", "Running.", ["resource"], registry=registry, **gauge_options),
        "perf_counter": perf_counter,
    }


def record(label_sets: int, statement: str = CALL, names: dict[str, Any] = NAMES) -> None:
    """Every label set has its own resource, and so its own histogram: the largest scrape there can be."""
    compiled = compile(statement, "call", "exec")
    for number in range(label_sets):
        exec(compiled, names | {"resource": f"/route/{number}"})
