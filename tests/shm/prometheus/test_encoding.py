"""An app's own /metrics comes out of the core as prometheus_client itself would write it."""

import copy
import pickle
import random
import re
import struct

import prometheus_client
import pytest
from prometheus_client import CollectorRegistry, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.openmetrics import exposition as openmetrics

from forkmeter.prometheus import Counter, Enum, Gauge, Histogram, Info, Summary
from tests.support.seeds import seeds

ENCODERS = [prometheus_client.generate_latest, openmetrics.generate_latest]
TEXTS = ["", "plain", 'a "quote"', "back\\slash", "two\nlines", "größe", "\U0001f600", "]", '","']


def any_number(rng):
    bits = struct.unpack("d", rng.randbytes(8))[0]
    decimal = round(rng.uniform(0, 10 ** rng.randint(-5, 17)), rng.randint(0, 10))
    return rng.choice([bits, decimal, -decimal, 10 ** rng.randint(0, 22), -0.0, float("inf"), float("nan")])


def filled(rng):
    registry = CollectorRegistry()
    names = {"labelnames": ["z", "lane", "a"], "registry": registry}
    counter, summary = Counter("c", 'Help "here"\n', **names), Summary("s", "", unit="seconds", **names)
    histogram = Histogram("h", "", buckets=[0.5, 1e7], **names)
    gauges = [Gauge(mode, "", multiprocess_mode=mode, **names) for mode in ("all", "livesum", "max")]
    Histogram("plain", "", registry=registry).observe(1)
    Info("i", "", registry=registry).info({"b": "c"})
    Enum("e", "", states=["x", "y"], registry=registry)
    for _ in range(100):
        labels = rng.choices(TEXTS, k=3)
        exemplar = rng.choice([None, {"id": rng.choice(TEXTS)}])
        counter.labels(*labels).inc(rng.random() * 10 ** rng.randint(-6, 9), exemplar)
        summary.labels(*labels).observe(any_number(rng))
        histogram.labels(*labels).observe(rng.random() * 10 ** rng.randint(-3, 9), exemplar)
        rng.choice(gauges).labels(*labels).set(any_number(rng))
    return registry


@pytest.mark.parametrize("seed", seeds(4))
@pytest.mark.parametrize("is_multiprocess", [False, True])
def test_it_is_the_same_byte_for_byte(app, seed, is_multiprocess):
    registry = filled(random.Random(seed))
    if is_multiprocess:
        MultiProcessCollector(registry := CollectorRegistry())

    assert not any("samples" in vars(metric) for metric in registry.collect())
    for encode in ENCODERS:
        stock = re.sub(rb"e\+0(\d\d)", rb"e+\1", encode.__wrapped__(registry))  # older releases write e+010
        assert encode(registry) == encode(registry=registry) == stock


def test_what_the_app_does_to_a_collected_metric_shows(app):
    counter = Counter("c", "", ["a"], registry=None)
    counter.labels("x").inc()

    class Relabelling:
        def collect(self):
            [metric] = counter.collect()
            metric.samples[0].labels["b"] = "y"
            return [metric]

    assert b'c_total{a="x",b="y"} 1.0' in prometheus_client.generate_latest(Relabelling())
    for clone in (copy.deepcopy, lambda metric: pickle.loads(pickle.dumps(metric))):
        [metric] = counter.collect()
        assert (type(clone(metric)), clone(metric)) == (Metric, metric)
