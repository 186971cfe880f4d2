"""forkmeter.prometheus beside the classes that it replaces."""

import prometheus_client

import forkmeter.prometheus
import forkmeter.testing
from benchmarks import peer
from benchmarks.measure import report_faster, seconds_each

WORK = {
    "bound.inc()": 25,
    "histogram.observe(0.3)": 25,
    "counter.labels('/orders', 'GET').inc()": 25,
    "counter.labels(route='/orders', method='GET').inc()": 25,
}

if __name__ == "__main__":
    with forkmeter.testing.App(real_clock=True):
        names = {}
        for side, module in (("ours", forkmeter.prometheus), ("theirs", prometheus_client)):
            counter = module.Counter("requests", "Requests.", ["route", "method"], registry=None)
            histogram = module.Histogram("seconds", "Seconds.", ["route"], registry=None).labels("/orders")
            names |= {
                f"{side}_counter": counter,
                f"{side}_bound": counter.labels("/", "GET"),
                f"{side}_histogram": histogram,
            }
        for statement, target in WORK.items():
            ours, theirs = seconds_each(f"ours_{statement}", f"theirs_{statement}", names=names)
            report_faster(statement, ours, peer.NAME, theirs, at_least=target)
