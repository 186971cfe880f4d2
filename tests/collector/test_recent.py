"""The last quarter of an hour, on the manual clock."""

import math
import random
from collections import Counter

import pytest

import forkmeter.testing
from forkmeter._serving import histograms
from forkmeter_collector import _control
from forkmeter_collector._apps import Apps
from forkmeter_collector._breakdown import Key
from forkmeter_collector._recent import recorder, steps
from forkmeter_collector._recent.figures import Place
from forkmeter_collector._recent.recorder import Recorder
from tests.support.calls import admitted, call, hold, release

AT_ONCE = 0, math.inf
ORDERS, QUERY = Place("/orders", True), Place("query", False)


def reading(app):
    kept = Recorder(Apps([app.name]))
    return lambda: kept.recent(app.name, AT_ONCE)


def serve(app, ms=10, times=1, resource="/orders", fail=False):
    for _ in range(times):
        with forkmeter.entry(resource, inbound=True) as request, forkmeter.entry("query"):
            app.advance(ms=ms)
            if fail:
                request.fail()


def kinds(recent, place=ORDERS):
    return [trouble.kind for trouble in recent.troubles.by_place.get(place, ())]


@pytest.mark.parametrize("most_entries", [120_000, 60])
def test_steps_add_up_to_the_calls_while_series_rest_retire_and_run_long(monkeypatch, most_entries):
    monkeypatch.setattr(recorder, "_MOST_ENTRIES", most_entries)
    rng, made, inner = random.Random(4), Counter(), Counter()
    with forkmeter.testing.App(max_series=64, retire_after=30) as app:
        read = reading(app)
        for turn in range(120):
            recent = read()
            for _ in range(rng.randrange(6)):
                name = f"/page/{turn // 10 * 8 + rng.randrange(8)}" if rng.random() < 0.8 else "/lasting"
                serve(app, rng.choice([1, 30, 30, 30, 4000]) / 2, resource=name)
                made[name] += 1
                inner[Key(name, name, "query")] += 1
            app.advance(seconds=3)
        recent = read()

        assert {
            place.resource: each.calls
            for place, each in steps.by_place(recent.steps).items()
            if place.inbound
        } == made
        assert {key: each.calls for key, each in steps.rows_in(recent.steps).items() if key.resource} == inner
        assert app.figures(inbound=True).calls < made.total()  # since some have retired
        assert len(recent.steps) == 121 if most_entries > 60 else len(recent.steps) < 10


def test_a_new_collector_has_the_last_minute_and_keeps_a_quarter_of_an_hour(app):
    serve(app, times=7)
    app.advance(seconds=300)
    serve(app, times=3, fail=True)
    serve(app, 40, times=2, resource="/new")
    read = reading(app)

    first = steps.by_place(read().steps)
    assert (first[ORDERS][:2], first[Place("/new", True)].percentiles.p50_ms) == (
        (3, 3),
        pytest.approx(40, rel=0.03),
    )
    for _ in range(20):
        serve(app)
        app.advance(ms=59_990)
        recent = read()
    assert (steps.by_place(recent.steps)[ORDERS].calls, steps.seconds_in(recent.steps)) == (15, 900)


def test_a_call_that_is_killed_long_after_it_began_shows_as_stuck_and_then_as_abandoned(app, children):
    read, worker = reading(app), children.fork()
    hold("/other", inbound=True), release()
    worker.run(lambda: hold("/orders", inbound=True))
    for _ in range(10):
        app.advance(seconds=20)
        recent = read()
    assert (recent.troubles.states[0], recent.troubles.in_flight) == ("stuck", {ORDERS: (1, 200)})

    worker.kill()
    app.advance(seconds=2)

    assert (kinds(recent := read()), steps.load_in(recent.steps).requests.abandoned) == (["abandoned"], 1)


def test_a_stream_that_always_takes_long_is_not_stuck(app):
    read = reading(app)
    serve(app, 30_000, times=2)
    read()
    hold("/orders", inbound=True)
    app.advance(seconds=40)

    assert "stuck" not in read().troubles.states


def test_nor_is_it_at_the_first_reading_of_an_old_app(app):
    serve(app, 30_000, times=4)
    hold("/orders", inbound=True)
    app.advance(seconds=15)

    assert "stuck" not in reading(app)().troubles.states


def test_it_is_failing_for_a_minute_and_only_above_the_thresholds(app):
    read = reading(app)
    serve(app, times=100), serve(app, times=3, fail=True), app.advance(seconds=10)
    assert read().troubles.states == ["fine"]

    serve(app, times=3, fail=True), app.advance(seconds=10)
    assert read().troubles.states == ["failing"]
    app.advance(seconds=61)
    assert read().troubles.states == ["fine"]


def test_slower_is_against_a_quick_part_of_the_past_and_lasts_for_minutes(app):
    read, seen = reading(app), []
    for ms in [20] * 20 + [25] * 5 + [100] * 30:
        serve(app, ms, times=5)
        app.advance(seconds=5)
        seen.append(kinds(recent := read(), QUERY))

    assert (seen[:25], seen[28:]) == ([[]] * 25, [["slower"]] * 27)
    assert recent.troubles.by_place[QUERY][0].figure == pytest.approx(5)


def test_utilisation_and_queue_time_tell_saturation(app):
    serve(app)
    read = reading(app)
    read()
    serve(app, 1000, times=30), app.advance(seconds=30)
    for _ in range(100):
        histograms.observer(histograms.QUEUE)(0.02)
    half = read().troubles
    serve(app, 1000, times=60), app.advance(ms=200)

    assert (half.states, half.load.utilisation) == (["fine"], pytest.approx(0.5))
    assert steps.Figures(durations=half.load.queue_times).percentiles.p95_ms == pytest.approx(20, rel=0.03)
    assert read().troubles.states == ["saturated"]


def test_an_app_is_degraded_when_switched_off_and_down_when_its_workers_have_gone(app, children):
    read, worker = reading(app), children.fork()
    worker.run(lambda: call("/orders", inbound=True))
    _control.set_switch(app.name, False)
    assert read().troubles.states == ["degraded"]

    worker.kill()
    app.advance(seconds=600)
    read()
    assert read().troubles.states == ["down", "degraded"]


def test_a_new_version_is_a_deploy_but_a_recycled_worker_is_none(app, children):
    def work(version):
        forkmeter.configure(version=version)
        call("/orders", inbound=True)

    read, times = reading(app), []
    for version in ["1.0", "1.0", "1.1", "1.1", "1.0"]:
        (worker := children.fork()).run(work, version)
        app.advance(seconds=20)
        times.append(read().now.now_ms)
        worker.kill()
        read()

    assert read().deploys[1:] == ((times[1], times[2], "1.1"), (times[3], times[4], "1.0"))


def test_refusals_are_by_rule_and_a_reset_app_starts_a_new_step(live_app):
    forkmeter.load_rules("flow", [{"resource": "a", "count": 0}])
    read = reading(live_app)
    read(), admitted("a", 4)
    assert steps.refusals_in(read().steps) == {("flow", "a", False): 4}

    _control.reset(live_app.name)
    call("b", 3)
    after = steps.by_place(read().steps)
    assert (after[Place("a", False)].blocked, after[Place("b", False)].calls) == (4, 3)


def test_between_readings_only_the_series_with_a_running_call_are_held(app):
    read = reading(app)
    for _ in range(2):
        serve(app, 1, resource="/done")
        with forkmeter.entry("running"):
            recent = read()
        assert [series.resource for series in recent.now.series] == ["running"]
        assert Place("/done", True) in steps.by_place(recent.steps[-1:])
        app.advance(seconds=5)
