import decimal
import math
import mmap
import random
from contextlib import nullcontext, suppress

import prometheus_client
import pytest
from prometheus_client import CollectorRegistry, parser

import forkmeter
from forkmeter import prometheus
from forkmeter._prometheus.client.shared import Shared
from forkmeter._segment import files
from forkmeter.prometheus import Counter, Gauge, Histogram, Info
from tests.support.metrics import client, served, values
from tests.support.processes import eventually, forked, kill_while_it_repeats, run_python
from tests.support.seeds import seeds
from tests.support.servers import promtool_complaints

NUMBERS = [0, 1, 2, -1, 0.1, 0.3, -0.0, 2.5, 1e308, 2**53 + 1, 10**30, math.inf, -math.inf, math.nan, True]
ODD = ["3", None, decimal.Decimal("1.5"), 10**400]
VALUES = ["a", "b", "", "é🛒", 'q"\\\n', 7, "7", None, 1.5]


def comparable(samples):
    return sorted(
        (
            name,
            sorted((k, v) for k, v in labels.items() if k not in ("application", "lane")),
            repr(float(value)),
        )
        for name, labels, value, *_ in samples
        if not name.endswith("_created")
    )


def make_metrics(module, registry):
    options = {"registry": registry, "namespace": "shop"}
    metrics = []
    for suffix, labels in (("", ()), ("_by", ("x", "y"))):
        metrics += [
            module.Counter(f"c{suffix}_total", "A counter.", labels, **options),
            module.Summary(f"s{suffix}", "A summary.", labels, unit="bytes", **options),
            module.Histogram(
                f"h{suffix}",
                "A histogram.",
                labels,
                buckets=[-1, 0, 0.3, "2", 2**53],
                **options,
            ),
            module.Info(f"i{suffix}", "An info.", labels, **options),
            module.Enum(f"e{suffix}", "An enum.", labels, states=["on", "off", "é"], **options),
        ]
        for mode in ("all", "livesum", "min", "max", "mostrecent"):
            metrics.append(
                module.Gauge(f"g{mode}{suffix}", "A gauge.", labels, multiprocess_mode=mode, **options)
            )
    return metrics


def random_operation(rng):
    labels, number = rng.choices(VALUES, k=rng.choice([2] * 9 + [1])), rng.choice(NUMBERS * 3 + ODD)
    by_keyword, on_parent = rng.random() < 0.3, rng.random() < 0.05
    method, args, kwargs = rng.choice(
        [
            *[(name, [number], {}) for name in ("inc", "dec", "set", "observe") * 4],
            *[(name, [], {}) for name in ("inc", "dec", "set", "observe")],
            *[(name, [], {"amount": number, "exemplar": {"id": "1"}}) for name in ("inc", "observe")],
            *[("info", [{rng.choice("kx"): rng.choice(VALUES[:5])}], {})] * 3,
            *[("state", [rng.choice(["on", "off", "é", "nope"])], {})] * 3,
            *[("remove", labels, {})] * 3,
            ("clear", [], {}),
        ]
    )

    def perform(metric):
        if metric._labelnames and method not in ("remove", "clear") and not on_parent:
            metric = (
                metric.labels(**dict(zip("yx", labels, strict=False)))
                if by_keyword
                else metric.labels(*labels)
            )
        elif method == "clear" and not metric._labelnames:
            return  # releases of prometheus_client differ here
        # Older releases raise KeyError for a label set that is not there.
        with suppress(KeyError) if method == "remove" and not isinstance(metric, Shared) else nullcontext():
            getattr(metric, method)(*args, **kwargs)

    return perform


def outcome(perform, metric):
    try:
        return perform(metric)
    except Exception as error:
        return type(error), str(error)


@pytest.mark.parametrize("seed", seeds(12))
def test_random_operations_give_prometheus_clients_own_samples_and_errors(app, seed):
    rng, ours, theirs = random.Random(seed), CollectorRegistry(), CollectorRegistry()
    pairs = list(zip(make_metrics(prometheus, ours), make_metrics(prometheus_client, theirs), strict=True))
    for step in range(1, 1501):
        (mine, stock), perform = rng.choice(pairs), random_operation(rng)
        assert outcome(perform, mine) == outcome(perform, stock)
        if step % 100 == 0:
            expected = comparable(sample for family in theirs.collect() for sample in family.samples)
            assert comparable(sample for family in ours.collect() for sample in family.samples) == expected

    stock_text = prometheus_client.generate_latest(theirs).decode()
    through_text = comparable(
        s for family in parser.text_string_to_metric_families(stock_text) for s in family.samples
    )
    # Older releases leave out a histogram's sum if a bound is negative. Their multiprocess mode has it, and so do we.
    left_out = {"shop_h_sum", "shop_h_by_sum"} - {name for name, *_ in through_text}
    assert comparable(each for each in served(app.name) if each.name not in left_out) == through_text


@pytest.mark.parametrize(
    "make",
    [
        lambda module, registry: module.Counter("", "", registry=registry),
        lambda module, registry: module.Histogram("h", "", ["le"], registry=registry),
        lambda module, registry: module.Histogram("h", "", buckets=[2, 1], registry=registry),
        lambda module, registry: module.Gauge("g", "", multiprocess_mode="mean", registry=registry),
        lambda module, registry: module.Enum("e", "", registry=registry),
        lambda module, registry: [module.Counter("twice", "", registry=registry) for _ in range(2)],
    ],
)
def test_constructors_refuse_what_prometheus_client_refuses(app, make):
    ours, theirs = (
        outcome(lambda module: make(module, CollectorRegistry()), m) for m in (prometheus, prometheus_client)
    )

    assert (ours[0], issubclass(ours[0], ValueError)) == (theirs[0], True)


def test_the_context_managers_and_decorators_work(app):
    gauge, failures = (
        Gauge("busy", "", multiprocess_mode="livesum", registry=None),
        Counter("failures", "", registry=None),
    )
    seconds = Histogram("seconds", "", registry=None)

    @seconds.time()
    @failures.count_exceptions(KeyError)
    def work():
        with gauge.track_inprogress():
            assert values(app.name, "busy") == {(): 1}
            raise KeyError

    with pytest.raises(KeyError):
        work()
    assert [values(app.name, name)[()] for name in ("busy", "failures_total", "seconds_count")] == [0, 1, 1]


@pytest.mark.parametrize(
    ("mode", "all_alive", "first_dead", "lane_reused"),
    [
        ("sum", 12, 12, 16),
        ("livesum", 12, 5, 9),
        ("min", 2, 2, 2),
        ("livemin", 2, 2, 2),
        ("max", 7, 7, 7),
        ("livemax", 7, 3, 4),
        ("mostrecent", 7, 7, 4),
        ("livemostrecent", 7, 3, 4),
        ("all", {"0": 7, "1": 2, "2": 3}, {"0": 7, "1": 2, "2": 3}, {"0": 4, "1": 2, "2": 3}),
        ("liveall", {"0": 7, "1": 2, "2": 3}, {"1": 2, "2": 3}, {"0": 4, "1": 2, "2": 3}),
    ],
)
def test_every_gauge_mode_through_a_death_and_a_successor(
    app, children, mode, all_alive, first_dead, lane_reused
):
    def set_to(value):
        Gauge("g", "", multiprocess_mode=mode, registry=None).set(value)

    def seen():
        found = values(app.name, "g")
        return found[()] if () in found else {lane: value for (lane,), value in found.items()}

    workers = [children.fork() for _ in range(4)]
    for worker, value in zip([*workers[:3], workers[0]], [1, 2, 3, 7], strict=True):
        worker.run(set_to, value)
    assert seen() == all_alive
    workers[0].kill()
    assert seen() == first_dead
    workers[3].run(set_to, 4)
    assert seen() == lane_reused


@pytest.mark.long
def test_metrics_defined_before_a_fork_count_together_and_gauges_start_from_zero(app):
    counter, gauge = Counter("c", "", registry=None), Gauge("g", "", multiprocess_mode="sum", registry=None)
    gauge.set(100)
    for turn in range(1, 301):
        with forked(lambda: (counter.inc(), gauge.inc())):
            eventually(
                lambda turn=turn: (
                    [each.collect()[0].samples[0].value for each in (counter, gauge)] == [turn, 100 + turn]
                )
            )
        if turn == 1:
            used = files.map_for_reading(app.name).used

    assert (values(app.name, "c_total"), values(app.name, "g")) == ({(): 300}, {(): 400})
    assert files.map_for_reading(app.name).used == used


@pytest.mark.long
def test_kills_during_incs_and_removals_lose_no_finished_inc_and_cross_no_series(live_app, children):
    counter, finished = Counter("c", "", ["key"], registry=None), memoryview(mmap.mmap(-1, 8)).cast("q")
    rng, kills = random.Random(1), 400

    def churn():
        while True:
            counter.labels("churned").inc(0.25)
            counter.remove("churned")

    def work():
        counter.labels("churned").inc(0.25)
        counter.labels(rng.randrange(10**6) % 50).inc()
        finished[0] += 1

    with forked(churn):
        for _ in range(kills):
            kill_while_it_repeats(work, rng)

    kept = [value for (key,), value in values(live_app.name, "c_total").items() if key != "churned"]
    assert kills <= finished[0] <= sum(kept) <= finished[0] + kills
    assert all(value.is_integer() for value in kept)


def test_a_removal_holds_for_every_process_and_a_later_use_starts_from_zero(app, children):
    gauge = Gauge("g", "", ["key", "other"], multiprocess_mode="sum", registry=None)
    worker, stale = children.fork(), gauge.labels("a", 1)
    worker.run(
        lambda: setattr(
            prometheus, "kept", Gauge("g", "", ["key", "other"], multiprocess_mode="sum", registry=None)
        )
    )
    worker.run(lambda: [prometheus.kept.labels(key, 1).inc(5) for key in "abc"])

    gauge.remove("a", 1)
    gauge.remove_by_labels({"key": "b"})
    stale.inc()
    assert values(app.name, "g") == {("c", "1"): 5}

    worker.run(lambda: prometheus.kept.labels("a", 1).inc())
    assert values(app.name, "g") == {("c", "1"): 5, ("a", "1"): 1}
    gauge.clear()
    assert values(app.name, "g") == {}


@pytest.mark.endurance
@pytest.mark.long
def test_a_hundred_thousand_add_and_remove_cycles_use_the_same_memory(app):
    histogram = Histogram("h", "", ["session"], buckets=[1], registry=None)
    for number in range(100_000):
        histogram.labels(number).observe(1, {"id": "1"} if number % 10 == 0 else None)
        histogram.remove(number)
        if number == 30_000:  # by when the first sweeps have freed some
            used = files.map_for_reading(app.name).used

    assert (files.map_for_reading(app.name).used - used <= 65_536, served(app.name)) == (True, [])


def test_exemplars_info_and_enums_are_served_in_openmetrics(app, children):
    def record():
        Counter("c", "Help.", registry=None).inc(2, {"trace": "t1"})
        Histogram("h", "Help.", buckets=[1], registry=None).observe(0.5, {"trace": "t2"})
        Info("build", "Help.", registry=None).info({"version": "1.2", "long": "x" * 10_000, "odd": "\ud800"})
        prometheus.Enum("phase", "Help.", states=["up", "down"], registry=None).state("down")

    children.fork().run(record)
    Info("build", "Help.", registry=None)

    samples = served(app.name, accept="application/openmetrics-text")
    assert [(s.exemplar.labels["trace"], s.exemplar.value) for s in samples if s.exemplar] == [
        ("t1", 2),
        ("t2", 0.5),
    ]
    [build] = [sample.labels for sample in samples if sample.name == "build_info"]
    assert (build["version"], len(build["long"]), build["odd"]) == ("1.2", 1000, r"\ud800")
    assert values(app.name, "phase") == {("up",): 0, ("down",): 1}


def test_a_function_is_served_in_process_and_says_so(app, caplog):
    registry = CollectorRegistry()
    Gauge("g", "", ["key"], registry=registry).labels("a").set_function(lambda: 42)

    assert (registry.get_sample_value("g", {"key": "a"}), served(app.name)) == (42, [])
    assert "only by this process's registry" in caplog.text


def test_a_redeploy_may_change_buckets_labels_and_type_while_old_workers_run(app, children):
    old = children.fork()
    old.run(
        lambda: setattr(
            prometheus, "kept", Histogram("m", "Old.", ["a"], buckets=[1], registry=None).labels("x")
        )
    )

    def after(change):
        change()
        old.run(lambda: prometheus.kept.observe(1))
        assert not promtool_complaints(client(app.name).get("/metrics").text)
        return {
            (sample.name, *sample.labels.values())[:-1]
            for sample in served(app.name)
            if "le" not in sample.labels
        }

    after(lambda: Histogram("m", "New.", ["a"], buckets=[5], registry=None).labels("x"))
    assert set(values(app.name, "m_bucket")) == {("x", "5.0"), ("x", "+Inf")}
    after(lambda: Histogram("m", "New.", ["b"], buckets=[5], registry=None).labels("y").observe(1))
    assert values(app.name, "m_count") == {("x",): 0, ("y",): 1}
    after(lambda: Gauge("m", "New.", multiprocess_mode="max", registry=None).set(3))
    assert [(sample.name, sample.value) for sample in served(app.name)] == [("m", 3)]


def test_equal_names_in_several_apps_do_not_collide(name):
    apps = [f"{name}.{letter}" for letter in "abc"]
    for app, kind in zip(apps, (Counter, Counter, Gauge), strict=True):
        forkmeter.configure(app=app)
        kind("jobs", "Jobs.", ["application"], registry=None).labels("theirs").inc()

    samples = served(*apps, accept="application/openmetrics-text")
    assert [(s.name, s.labels["application"], s.labels["exported_application"]) for s in samples] == [
        ("jobs_total", apps[0], "theirs"),
        ("jobs_total", apps[1], "theirs"),
        (f"app_{name.replace('-', '_')}_c_jobs", apps[2], "theirs"),
    ]


def test_metrics_defined_before_the_apps_name_follow_it_and_come_back_after_a_reset(name):
    run_python(
        f"""
        import forkmeter
        from forkmeter._segment import files
        from forkmeter.prometheus import Counter, Gauge, Info
        idle, busy, level, build = Counter("idle", ""), Counter("busy", ""), Gauge("level", ""), Info("build", "")
        assert forkmeter._native.attached() is None
        forkmeter.configure(app="{name}")
        busy.inc(5), level.set(7), build.info({{"version": "1"}})
        files.remove("{name}")
        busy.inc()
        """,
        env={"FORKMETER_APP": ""},
    )

    found = {sample.name: sample.value for sample in served(name)}
    assert (found, values(name, "build_info")) == (
        {"idle_total": 0, "busy_total": 1, "level": 7, "build_info": 1},
        {("1",): 1},
    )


def test_install_routes_names_imported_before_it_and_names_what_came_too_early(name):
    result = run_python("""
        from prometheus_client import Counter
        Counter("early", "").inc()
        import forkmeter.prometheus, prometheus_client
        forkmeter.prometheus.install()
        forkmeter.prometheus.install()
        class Derived(prometheus_client.Counter): ...
        Counter("imported_before", "", ["a"]).labels(1).inc()
        Derived("derived", "", ["a"]).labels(1).inc()
    """)

    assert {sample.name for sample in served(name)} == {"imported_before_total", "derived_total"}
    assert result.stderr.endswith("they stay per process: early\n")


def test_labels_finds_the_child_that_is_there_now_however_the_children_have_changed(app):
    counter, rng = Counter("moved", "Help.", ["a", "b"], registry=None), random.Random(1)
    for _ in range(20_000):
        a, b, chance = rng.choice("xyz"), rng.randrange(12), rng.random()
        child = counter.labels(a, b) if chance < 0.5 else counter.labels(b=str(b), a=a)
        assert child is counter._metrics[a, str(b)]
        assert child._labelvalues == (a, str(b))
        if chance < 0.002:
            counter._metrics = dict(reversed(counter._metrics.items()))
        elif chance < 0.004:
            counter.clear()
        elif chance < 0.02:
            dict.pop(counter._metrics, (a, str(b)))
        elif chance < 0.04:
            counter.remove(a, b)
