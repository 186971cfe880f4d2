"""The figures of docs/shared-limits.md: `python -m tests.exporter.quota.measure`, as root."""

import os
import random
import tempfile
import time
from pathlib import Path

import psutil

from tests.exporter.quota.hosts import Fleet, call
from tests.exporter.quota.test_hosts import FLAT_OUT, RULES
from tests.support.processes import Children, eventually
from tests.support.servers import Servers

KEYS, SECONDS = 10_000, 10
KEYED = {"name": "keyed", "resources": ["keyed"], "limit": "100/hour", "shared": True}


def accuracy(fleet):
    for resource, rates, seconds, after, allowed in [
        ("paced", (1200, 200, 0), 4, 0, 3000),
        ("rushed", (FLAT_OUT, 50, 5), 3, 0, 3000),
        ("burst", (FLAT_OUT,) * 3, 1, 0, 5),
        ("flow", (1500, 400, 100), SECONDS, 2, 1000 * SECONDS),
        ("flow", (700, 100, 10), SECONDS, 2, 810 * SECONDS),
        ("flow", (FLAT_OUT, 300, 0), SECONDS, 2, 1000 * SECONDS),
        ("flow", (FLAT_OUT,) * 3, SECONDS, 2, 1000 * SECONDS),
    ]:
        admitted = fleet.press(resource, rates, seconds, after)
        print(
            f"{resource} {rates}: {admitted}, {sum(admitted)} of {allowed}, {sum(admitted) / allowed - 1:+.1%}"
        )


def call_keys(rate):
    start = time.monotonic()
    for number in range(rate * SECONDS):
        time.sleep(max(start + number / rate - time.monotonic(), 0))
        call("keyed", random.randrange(KEYS))


def cpu(fleet, title, rate):
    processes = [psutil.Process(each.process.pid) for each in (fleet.hosts[0].collector, fleet.store)]
    before, start = [sum(each.cpu_times()[:2]) for each in processes], time.monotonic()
    for host in fleet.hosts:
        host.worker.begin(call_keys, rate)
    time.sleep(SECONDS)
    for host in fleet.hosts:
        host.worker.result()
    spent = [sum(each.cpu_times()[:2]) - was for each, was in zip(processes, before, strict=True)]
    collector, store = (each / (time.monotonic() - start) for each in spent)
    print(f"{title}: a collector {collector:.1%} of a core, the store {store:.1%}")


def costs(fleet):
    cpu(fleet, "no key in play", 0)
    fleet.hosts[0].worker.run(lambda: [call("keyed", key) for key in range(KEYS) for _ in range(6)] and None)
    eventually(lambda: all(host.scrape().total("quota_leases") >= KEYS for host in fleet.hosts))
    time.sleep(12)
    cpu(fleet, f"{KEYS} keys in play, no calls", 0)
    cpu(fleet, f"{KEYS} keys in play, 300 calls a second on each host", 300)


if __name__ == "__main__":
    os.environ["FORKMETER_APP"] = "measure"
    for measure in (accuracy, costs):
        with tempfile.TemporaryDirectory() as home, Servers(Path(home)) as servers, Children() as children:
            measure(Fleet(servers, children, RULES | {"quota": [*RULES["quota"], KEYED]}))
