"""Damage a real segment at random, then read it and record into it. Run by `make fuzz`.

The segment lies at the start of 4 GiB of inaccessible memory, so that any 32-bit offset which
escapes its check is a crash. A failure prints its seed; `try_one(seed)` repeats it.
"""

import ctypes
import faulthandler
import functools
import itertools
import json
import mmap
import os
import random
import sys
import time
from collections import Counter
from contextlib import suppress

import forkmeter
from forkmeter import _native, prometheus, quota
from forkmeter._errors import SegmentError
from forkmeter._rules import schema, store, worker
from forkmeter._segment import attach
from forkmeter._segment.settings import Shape
from forkmeter_collector import _nodes
from forkmeter_collector._apps import Survey
from forkmeter_collector._breakdown import breakdown
from forkmeter_collector._durations import of_series, unpack
from forkmeter_collector._endpoints import percentiles_of
from forkmeter_collector._reader import Reader
from forkmeter_exporter._otlp.requests import requests_for
from forkmeter_exporter._reports.breakdown import breakdown_json, breakdown_text
from forkmeter_exporter._scrape import exposition
from forkmeter_exporter._scrape.custom import custom_families
from forkmeter_exporter._scrape.metrics import families_of
from forkmeter_exporter._sentinel.text import tree_text

SHAPE = Shape(32, 2, (0.1, 1.0))
NOW = 1_700_000_000 * 10**9
TRACEPARENT = f"00-{1:032}-{2:016}-01"
ANY = {"resource": ".*", "regex": True, "count": 100}
RULES = {
    "flow": [ANY, ANY | {"grade": 0}, ANY | {"controlBehavior": 1}],
    "degrade": [ANY | {"timeWindow": 1}],
    "param": [ANY | {"paramIdx": 0}, ANY | {"paramIdx": 0, "grade": 0}],
    "system": [{"avgRt": 100, "highestSystemLoad": 0}],
    "quota": [
        {"name": "exact", "resources": ["limited"], "limit": "3/second; 5/month"},
        {"name": "dry", "resources": ["limited"], "limit": "1/minute", "dryRun": True},
        {"name": "blocks", "resources": ["costly"], "limit": "100/minute"},
        {"name": "shared", "resources": ["shared"], "limit": "4/second; 100/hour", "shared": True},
    ],
}
QUOTAS = "limited", "costly", "shared"


def spend_quotas(segment, round):
    """As workers do, and then as the collector does with the leases."""
    for resource, key in itertools.product(QUOTAS, ("kept", "reset", f"new {round}")):
        for _ in range(5):
            with suppress(forkmeter.Blocked):
                forkmeter.entry(resource, key=key, count=30 if resource == "costly" else 1).exit()
    for name in worker.quotas():
        quota.budget(name, "kept")
        quota.reset(name, "reset")
    segment.note_hosts(2, 60 * 10**9)
    for at, (id, limit, period, *_) in enumerate(segment.read_leases(bytearray())):
        segment.write_lease(id, limit, period, limit // 2, 1, 10**9, at % 3 == 0)
        if at % 2:
            segment.drop_lease(id)


def record(segment, round):
    worker.declarations = {
        kind: worker.Declaration(store.Content(kind, store.CODE, 0, schema.parse(kind, rules).rules), True)
        for kind, rules in RULES.items()
    }
    # Private memory is otherwise left for a real segment, of whatever app the environment names.
    _native.set_hooks(attach=list)
    _native.attach(segment, False, 2)
    try:
        histogram = prometheus.Histogram("h", "Help.", ["label"], buckets=[1], registry=None)
        histogram.labels(round).observe(1, {"trace": "t"})
        for power in range(20):
            histogram.labels(round).observe(1.3**power)
        histogram.labels("removed").observe(1)
        histogram.remove("removed")
        prometheus.Gauge("g", "Help.", multiprocess_mode="livesum", registry=None).inc()
        with (
            suppress(forkmeter.Blocked),
            forkmeter.context("web", "origin"),
            forkmeter.entry("outer", inbound=True, request_code=1),
        ):
            for code in (200, "A_LONG_CODE", f"ANOTHER_CODE_{round}"):
                with forkmeter.entry(f"inner {round}", args=[code]) as call:
                    call.response_code = code
            forkmeter.entry("abandoned")
        for power in range(30):
            with suppress(forkmeter.Blocked), forkmeter.entry("spread", origin=str(round)) as call:
                call._follow(TRACEPARENT)
                call._backdate(_native.now() - int(1000 * 1.7**power), None)
        spend_quotas(segment, round)
    finally:
        _native.set_hooks(attach=attach._attach)
        worker.declarations = {}
        _native.detach()


@functools.cache
def specimen():
    size = _native.plan(SHAPE)[0]
    fence = mmap.mmap(-1, 2**32 + size, flags=mmap.MAP_PRIVATE | 0x4000)  # MAP_NORESERVE
    address = ctypes.addressof(ctypes.c_char.from_buffer(fence))
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address + size), ctypes.c_size_t(2**32), 0) == 0
    memory = memoryview(fence)[:size]
    _native.initialise(memory, SHAPE, 0, NOW, True)
    segment = _native.Segment(memory, None, -1, "", 0)
    record(segment, 0)
    words = memory.cast("I")
    used = [index for index, word in enumerate(words[: segment.used // 4]) if word]
    assert (
        segment.count_keys()[0] > 10,
        len(segment.read_leases()) > 1,
        len(segment.read_refused()) > 1,
    ) == (True,) * 3
    return memory, bytes(memory), used, [words[index] for index in used]


def try_one(seed):
    rng = random.Random(seed)
    memory, original, used, values = specimen()
    memory[:] = original
    words = memory.cast("I")

    def damage():
        for _ in range(rng.choice([1, 1, 2, 5, 20])):
            index = max(0, rng.choice(used) + rng.choice([0, 0, 0, -1, 1]))
            choices = [0, 2**32 - 1, 2**32 - 64, len(memory) - 64, rng.getrandbits(32), rng.choice(values)]
            words[index] = rng.choice([*choices, words[index] ^ 1 << rng.randrange(32)])

    try:
        if damaged_first := rng.random() < 0.5:
            damage()
        segment = _native.Segment(memory, None, -1, "", 0)
        if not damaged_first:
            damage()
        if rng.random() < 0.5:
            with suppress(ValueError):  # damage can take the manual clock away
                segment.advance(rng.choice([0, 0, 2, 100, 4000]) * 10**9)
            record(segment, 1)
        Reader("fuzzed", segment).refused_keys()
        segment.read_leases()
        snapshot = Reader("fuzzed", segment).snapshot(windows=True)
        whole = Reader("fuzzed", segment).tallied(with_fine=True)
        rows = Reader("fuzzed", segment).breakdown()
        segment.read_seconds(0, 0)
        segment.sum_seconds((tuple(range(20)), ()))
    except SegmentError:
        return "refused"
    for series in snapshot.series:
        unpack(of_series(series))
    trees, found = breakdown(rows), percentiles_of(rows, snapshot)
    breakdown_text(trees, found)
    json.dumps(breakdown_json(trees, found), allow_nan=False)
    tree_text([_nodes.call_tree(snapshot)])
    families = families_of(Survey([whole], {})) + custom_families([whole], ())
    b"".join(exposition.Format(exposition.OPENMETRICS).encode(families)).decode()
    list(exposition.Format(exposition.PROTOBUF).encode(families))
    list(requests_for(families, {}, 1, 1000))
    return "read"


def main(seconds):
    outcomes, deadline = Counter(), time.monotonic() + seconds
    while time.monotonic() < deadline:
        seed = int.from_bytes(os.urandom(6), "big")
        print(f"seed {seed}", end="\r", flush=True)
        faulthandler.dump_traceback_later(10, exit=True)
        outcomes[try_one(seed)] += 1
    faulthandler.cancel_dump_traceback_later()
    print(
        f"{outcomes.total()} damaged segments: {outcomes['read']} read, {outcomes['refused']} refused, no crash"
    )


if __name__ == "__main__":
    main(float(sys.argv[1]))
