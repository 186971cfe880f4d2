"""What libraries and apps do with prometheus_client beyond its documented methods."""

import inspect
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import prometheus_client
import pytest
from prometheus_client import CollectorRegistry
from prometheus_client.samples import Sample

from forkmeter.prometheus import Counter, Gauge, Histogram, Summary
from tests.support.metrics import served, values
from tests.support.processes import DEADLINE, run_python

AUTO = "import forkmeter.auto\n"

USES = """
import copy, json, unittest.mock
from prometheus_client import *
from prometheus_client import metrics, values

def shown(metric):
    return [(s.name, {k: v for k, v in s.labels.items() if k != "lane"}, s.value)
            for s in metric.collect()[0].samples if not s.name.endswith("_created")]

def pages(name):
    hits = Counter(name, "", ["page"], registry=None)
    for count, page in enumerate("abc", 1):
        hits.labels(page).inc(count)
    return hits

class Tally:
    total = 10
    def inc(self, amount): self.total += amount
    def get(self): return self.total
    def get_exemplar(self): return None

class Peak(metrics.MetricWrapperBase):
    _type = "gauge"
    def _metric_init(self):
        self._peak = values.ValueClass("gauge", self._name, self._name, self._labelnames, self._labelvalues, "",
                                       multiprocess_mode="max")
    def see(self, value): self._peak.set(max(value, self._peak.get()))
    def _child_samples(self): return [metrics.Sample("", {}, self._peak.get())]

def uses():
    yield {key[0]: child._value.get() for key, child in pages("listed")._metrics.items()}
    for number, change in enumerate([
        lambda m: m._metrics.clear(), lambda m: m._metrics.pop(("a",)), lambda m: m._metrics.__delitem__(("b",)),
        lambda m: m._metrics.popitem(), lambda m: setattr(m, "_metrics", {}),
        lambda m: setattr(m, "_metrics", {("c",): m._metrics["c",]}), lambda m: copy.copy(m._metrics).clear(),
        lambda m: m.labels("a")._value.set(7), lambda m: setattr(m.labels("a")._value, "_value", 8.0),
        lambda m: m.labels("c").reset(), lambda m: (setattr(m.labels("a"), "_value", Tally()), m.labels("a").inc()),
    ]):
        hits = pages(f"changed{number}")
        with hits._lock:
            pass
        change(hits)
        yield shown(hits)
    yield hasattr(hits, "_value"), hasattr(hits.labels("a"), "_metrics"), repr(hits)
    sizes = Histogram("sizes", "", buckets=[1, 2], registry=None)
    sizes.observe(1.5)
    yield sizes._sum.get(), [each.get() for each in sizes._buckets], [s[:3] for s in sizes._child_samples()][:5]
    with unittest.mock.patch.object(sizes._sum, "get", return_value=9):
        yield sizes._sum.get()
    wide = Histogram("wide", "", buckets=range(2000), registry=None)
    wide.observe(5)
    yield shown(wide)[-2:]
    peak = Peak("peak", "", ["pool"], registry=None)
    for value in (3, 9, 4):
        peak.labels("db").see(value)
    yield shown(peak)
    level = Gauge("level", "", ["a", "b"], registry=None)
    level.labels("x", "y").set(1)
    for sample in level.collect()[0].samples:
        level.labels(**sample.labels).inc()
        level.labels(*sample.labels.values()).inc()
    yield shown(level)
    level.remove(*sample.labels.values())
    yield shown(level)
    hits = pages("mocked")
    with unittest.mock.patch.object(hits, "_metrics", {}):
        hits.labels("d").inc()
        yield shown(hits)
    yield shown(hits)
    with unittest.mock.patch.object(sizes._sum, "inc") as inc:
        sizes.observe(1)
    with sizes._sum._lock:
        calls = inc.call_count
    yield calls, shown(sizes)
    wider = Histogram("wider", "", ["a"], buckets=[1], registry=None)
    wider._labelnames, wider._kwargs["buckets"] = ("a", "b"), [2]
    wider.labels("x", "y").observe(1)
    yield shown(wider)
    used, free = Gauge("used", "", registry=None), Gauge("free", "", registry=None)
    used.set(3)
    free.set_function(lambda: 10 - used._value.get())
    yield free.collect()[0].samples[0][:3]

print(json.dumps(list(uses())))
"""


def test_each_use_of_the_insides_gives_what_the_plain_library_gives(name):
    plain, ours = (json.loads(run_python(first + USES).stdout) for first in ("", AUTO))

    assert (ours, len(ours)) == (plain, 24)


def test_a_lock_that_a_subclass_gives_itself_is_kept(app):
    class Guarded(Summary):
        def _metric_init(self):
            super()._metric_init()
            self._lock = lock

    lock = threading.Lock()

    assert Guarded("s", "", ["key"], registry=None).labels("a")._lock is lock


def test_threads_that_make_one_child_at_once_get_the_same(app):
    class Slow(Counter):
        def _metric_init(self):
            super()._metric_init()
            both.wait(DEADLINE)

    both, counter = threading.Barrier(2), Slow("c", "", ["key"], registry=None)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: counter.labels("a").inc(), range(2)))

    assert counter.labels("a")._value.get() == 2


def test_the_classes_have_prometheus_clients_signatures():
    assert inspect.signature(Histogram) == inspect.signature(prometheus_client.Histogram)


def test_the_same_labels_in_another_order_are_one_metric(app, children):
    children.fork().run(lambda: Counter("c", "", ["b", "a"], registry=None).labels("y", "x").inc())
    counter = Counter("c", "", ["a", "b"], registry=None)
    counter.labels("x", "y").inc()
    assert [(each.labels, each.value) for each in counter.collect()[0].samples] == [({"a": "x", "b": "y"}, 2)]

    [sample] = Counter("c", "", ["b", "a"], registry=None).collect()[0].samples
    assert (list(sample.labels), values(app.name, "c_total")) == (["b", "a"], {("x", "y"): 2})
    counter.remove_by_labels({"b": "y"})
    assert served(app.name) == []


class Mean(Summary):
    def _child_samples(self):
        return [*super()._child_samples(), Sample("_mean", {}, self._sum.get() / self._count.get())]


class Celsius(Gauge):
    def _child_samples(self):
        return [each._replace(labels={"scale": "C"}) for each in super()._child_samples()]


def record(amount, *keys):
    for key in keys:
        Mean("m", "", ["key"], registry=None).labels(key).observe(amount)
    Celsius("heat", "", registry=None).set(amount)


def test_a_subclass_makes_its_samples_from_the_totals_of_all_workers(app, children):
    children.fork().run(record, 1, "both", "theirs", "removed")
    record(3, "both")
    registry = CollectorRegistry()
    mean = Mean("m", "", ["key"], registry=registry)
    Celsius("heat", "", registry=registry)
    list(registry.collect())
    children.fork().run(lambda: Mean("m", "", ["key"], registry=None).remove("removed"))

    samples = [each for family in registry.collect() for each in family.samples]
    assert {each.labels["key"]: each.value for each in samples if each.name == "m_mean"} == {
        "both": 2,
        "theirs": 1,
    }
    heat = [(each.labels, each.value) for each in samples if each.name == "heat"]
    assert heat[:2] == [({"scale": "C", "lane": "0"}, 1), ({"scale": "C", "lane": "1"}, 3)]
    assert (mean.labels("theirs")._count.get(), len(samples) - len(heat)) == (0, 6)


EVERY_KIND = """
import json, os
from prometheus_client import *

made = [Counter("c", "", ["key"]), Gauge("g", "", multiprocess_mode="sum"), Summary("s", ""),
        Histogram("h", "", ["key"], buckets=[1])]
def record(key):
    made[0].labels(key).inc(), made[1].inc(), made[2].observe(2), made[3].labels("one").observe(2)
if not os.fork():
    record("theirs")
    os._exit(0)
os.wait()
record("ours")
print(json.dumps([(s.name, *s.labels.values(), s.value) for m in made for s in m.collect()[0].samples]))
"""
TOTALS = {
    ("c_total", "theirs", 1),
    ("c_total", "ours", 1),
    ("g", 2),
    ("s_count", 2),
    ("s_sum", 4),
    ("h_bucket", "one", "1.0", 0),
    ("h_bucket", "one", "+Inf", 2),
    ("h_count", "one", 2),
    ("h_sum", "one", 4),
}


@pytest.mark.parametrize(
    ("old", "new", "is_known"),
    [
        ("self._created = time.time()", "self._created = self._added_later = time.time()", True),
        ("self._sum", "self._renamed", False),
    ],
)
def test_a_changed_prometheus_client_is_judged_by_what_it_does(name, tmp_path, old, new, is_known):
    copy = shutil.copytree(Path(prometheus_client.__file__).parent, tmp_path / "prometheus_client")
    (copy / "metrics.py").write_text((copy / "metrics.py").read_text().replace(old, new))
    variables = {"PYTHONPATH": str(tmp_path), "PROMETHEUS_MULTIPROC_DIR": str(tmp_path)}

    result = run_python("import forkmeter.prometheus as ours; ours.install()" + EVERY_KIND, env=variables)

    collector = {(s.name, *list(s.labels.values())[1:], s.value) for s in served(name)}
    assert set(map(tuple, json.loads(result.stdout))) == collector == TOTALS
    assert ("new to us" not in result.stderr, list(tmp_path.glob("*.db"))) == (is_known, [])


def test_a_value_of_a_subclasss_own_is_added_up_and_served(name):
    for _ in range(2):
        run_python("""
            import forkmeter.auto
            from prometheus_client import Summary, values

            class Squares(Summary):
                def _metric_init(self):
                    super()._metric_init()
                    self.squares = values.ValueClass("summary", self._name, self._name + "_squares", (), (), "")

            Squares("s", "").squares.inc(9)
        """)

    assert values(name, "s_squares") == {(): 18}


def test_an_app_may_import_the_library_afresh(name, tmp_path):
    result = run_python(f"""
        import forkmeter.auto, importlib, os, sys
        import prometheus_client
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = "{tmp_path}"
        importlib.reload(prometheus_client.values)
        prometheus_client.values.ValueClass("counter", "a", "a_total", (), (), "").inc(1)
        for module in [module for module in sys.modules if module.startswith("prometheus_client")]:
            del sys.modules[module]
        import prometheus_client.multiprocess
        prometheus_client.Counter("b", "").inc(2)
        registry = prometheus_client.CollectorRegistry()
        prometheus_client.multiprocess.MultiProcessCollector(registry)
        print(registry.get_sample_value("a_total"), prometheus_client.REGISTRY.get_sample_value("b_total"))
    """)

    assert (result.stdout, result.stderr, list(tmp_path.iterdir())) == ("1.0 2.0\n", "", [])
