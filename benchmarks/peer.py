"""What a user of prometheus_client's multiprocess mode writes to get the same three metrics."""

import os
from time import perf_counter

from prometheus_client import Counter, Gauge, Histogram

assert os.environ.get("PROMETHEUS_MULTIPROC_DIR"), "run this through `python -m benchmarks`"

NAME = "multiprocess mode"

calls = Counter("calls", "Calls.", ["resource", "origin", "request_code"])
duration = Histogram("duration_seconds", "Durations.", ["resource", "request_code"])
in_flight = Gauge("in_flight", "Calls in flight.", ["resource"], multiprocess_mode="livesum")

# Written out, which is faster than the peer's own track_inprogress() and time().
CALL = """
gauge = in_flight.labels(resource)
gauge.inc()
began = perf_counter()
duration.labels(resource, code).observe(perf_counter() - began)
calls.labels(resource, origin, code).inc()
gauge.dec()
"""
NAMES = {"calls": calls, "duration": duration, "in_flight": in_flight, "perf_counter": perf_counter}
