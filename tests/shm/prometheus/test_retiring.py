"""The app's own label sets make way when they are idle and room is wanted."""

import pytest

import forkmeter.testing
from forkmeter.prometheus import Counter, Gauge, Histogram, Info
from tests.support.metrics import served, values
from tests.support.room import mebibytes, troubles

HOUR = 3600


@pytest.fixture
def app():
    with forkmeter.testing.App(max_series=100) as app:
        yield app


@pytest.mark.parametrize(
    ("make", "use", "sample"),
    [
        (Counter, Counter.inc, "jobs_total"),
        (Histogram, Histogram.observe, "jobs_sum"),
        (lambda *given, **more: Gauge(*given, multiprocess_mode="sum", **more), Gauge.inc, "jobs"),
    ],
    ids=["counter", "histogram", "gauge"],
)
def test_label_sets_of_old_builds_make_way_and_a_steady_one_keeps_its_value(app, make, use, sample):
    jobs = make("jobs", "", ["build"], registry=None)
    for build in range(50):
        app.advance(seconds=2400)
        for label in ["steady", *(f"{build}.{number}" for number in range(20))]:
            use(jobs.labels(label), 1)

    shown = values(app.name, sample)
    assert (shown["steady",], shown["49.19",], ("0.0",) in shown, troubles(app.name)) == (50, 1, False, set())


def test_a_crowded_metric_takes_nothing_from_the_others(app):
    Counter("rare", "", ["key"], registry=None).labels("once").inc()
    crowded = Counter("crowded", "", ["key"], registry=None)
    for number in range(500):
        app.advance(seconds=HOUR)
        crowded.labels(number).inc()

    assert (values(app.name, "rare_total"), troubles(app.name)) == ({("once",): 1}, set())


def declare(release):
    for number in range(30):
        Counter(f"release_{release}_{number}", "", registry=None).inc()


def test_metrics_that_nobody_declares_any_more_make_way_and_the_others_stay_however_idle(app, children):
    Counter("never", "", registry=None).inc(2)
    Gauge("limit", "", ["key"], registry=None, multiprocess_mode="max").labels("set once").set(7)
    Info("build", "", registry=None).info({"version": "1"})
    for release in range(100):
        worker = children.fork()
        worker.run(declare, release)
        worker.kill()
        app.advance(seconds=HOUR)

    shown = {sample.name: sample.value for sample in served(app.name)}
    assert [shown.get(name) for name in ("never_total", "limit", "build_info")] == [2, 7, 1]
    assert (shown["release_99_29_total"], "release_0_0_total" in shown, troubles(app.name)) == (
        1,
        False,
        set(),
    )


def test_a_gauge_that_was_retired_goes_on_from_its_value(app):
    busy = Gauge("busy", "", ["key"], registry=None, multiprocess_mode="sum")
    busy.labels("long").inc(3)
    for number in range(3000):  # enough for the worker to forget children too
        app.advance(seconds=100)
        busy.labels(number).set(1)
    assert ("long",) not in values(app.name, "busy")

    busy.labels("long").dec()
    assert values(app.name, "busy")["long",] == 2


def test_gauges_that_overflow_add_up_and_move_out_when_there_is_room(app):
    level = Gauge("level", "", ["key"], registry=None, multiprocess_mode="livesum")
    for number in range(100):
        level.labels(number).set(0)
    for _ in range(2):
        level.labels("x").set(5)
        level.labels("y").set(7)
    assert (values(app.name, "level")["__overflow__",], troubles(app.name)) == (12, {"label_set_overflow"})

    level.remove(0)
    level.remove(1)
    level.labels("x").inc()
    shown = values(app.name, "level")
    assert (shown["x",], shown["__overflow__",]) == (6, 7)


def add_to_every_gauge():
    busy = Gauge("busy", "", ["key"], registry=None, multiprocess_mode="livesum")
    for number in range(2000):
        busy.labels(number).inc()


@pytest.mark.long
def test_2000_gauges_are_right_with_32_workers(children):
    with forkmeter.testing.App() as app, children:
        for _ in range(32):
            children.fork().run(add_to_every_gauge)

        assert list(values(app.name, "busy").values()) == [32] * 2000


def test_replaced_exemplars_and_removed_label_sets_leave_no_memory_behind(app):
    orders = Counter("orders", "", ["key"], registry=None)
    for number in range(20_000):
        orders.labels("steady").inc(1, {"trace": f"{number:0100}"})
        orders.labels("brief").inc()
        orders.remove("brief")

    [sample] = served(app.name, accept="application/openmetrics-text")
    assert (sample.value, int(sample.exemplar.labels["trace"]), mebibytes(app.name) < 2) == (
        20_000,
        19_999,
        True,
    )


def test_values_that_a_live_worker_holds_stay_for_as_long_as_their_metric_has_room(app):
    busy = Gauge("busy", "", ["key"], registry=None, multiprocess_mode="livesum")
    for number in range(80):
        busy.labels(number).inc(number % 2)
    app.advance(seconds=2 * HOUR)
    busy.labels("new").inc()

    assert list(values(app.name, "busy").values()) == [1] * 41


def hold_a_gauge():
    Gauge("busy", "", registry=None, multiprocess_mode="livesum").inc(5)


def test_a_gauge_stays_while_any_of_its_workers_lives(app, children):
    workers = [children.fork() for _ in range(3)]
    for worker in workers:
        worker.run(hold_a_gauge)
    workers[0].kill()
    workers[2].kill()
    app.advance(seconds=2 * HOUR)
    for release in range(60):
        declare(release)

    assert values(app.name, "busy") == {(): 5}
