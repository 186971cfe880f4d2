"""Memory follows what is in use now: idle series make way when room is wanted, and nothing else changes."""

import itertools
import threading

import pytest

import forkmeter.testing
from forkmeter._segment import files
from tests.support.calls import call, hold, release
from tests.support.metrics import scrape
from tests.support.processes import eventually, run_python
from tests.support.room import mebibytes, troubles
from tests.support.tools import own_dev_shm

HOUR = 3600
_names = (f"new {number}" for number in itertools.count())


@pytest.fixture
def app():
    with forkmeter.testing.App(max_series=100) as app:
        yield app


def want_room(series=80):
    for resource in itertools.islice(_names, series):
        call(resource)


def test_a_quiet_app_keeps_everything(app):
    call("once")
    for _ in range(3000):  # enough rings for several sweeps
        app.advance(seconds=HOUR)
        for number in range(10):
            call(f"steady {number}")

    assert (app.figures("once").calls, app.figures().calls) == (1, 30_001)


@pytest.mark.parametrize(
    ("given", "idle", "calls"), [(None, HOUR, 1), (None, HOUR + 1, 0), (60, 60, 1), (60, 61, 0)]
)
def test_a_series_stays_until_it_has_been_idle_for_the_set_time(given, idle, calls):
    with forkmeter.testing.App(max_series=100, retire_after=given) as app:
        call("idle")
        app.advance(seconds=idle)
        want_room()

        assert (app.figures("idle").calls, "idle" in app.parents()) == (calls, bool(calls))


def test_a_process_that_names_no_time_keeps_that_of_the_running_app(name, children, monkeypatch):
    monkeypatch.setenv("FORKMETER_RETIRE_AFTER", "7200")
    worker = children.fork()
    worker.run(call, "a")
    monkeypatch.delenv("FORKMETER_RETIRE_AFTER")
    one_off = children.fork()
    one_off.run(call, "a")
    assert files.map_for_reading(name).retire_after == 7200

    worker.kill()
    one_off.kill()
    call("a")
    assert (files.map_for_reading(name).retire_after, scrape(name).total("calls_total")) == (HOUR, 3)


def test_deploys_that_rename_everything_never_overflow_and_take_no_more_memory(app):
    def serve(version):
        call("steady")
        with forkmeter.context(f"context {version}"):
            for number in range(10):
                with forkmeter.entry(f"/v{version}/{number}", origin=str(version)) as entry:
                    entry.response_code = f"A_LONG_CODE_OF_{version}"

    sizes = []
    for number in range(2500):  # more than there can be contexts
        serve(number)
        assert app.figures(f"/v{number}/9").response_codes == {f"A_LONG_CODE_OF_{number}": 1}
        app.advance(seconds=2400)
        sizes.append(mebibytes(app.name))

    assert (app.figures("steady").calls, troubles(app.name), sizes[-1]) == (2500, set(), sizes[500])


def test_a_retired_series_comes_back_from_zero_in_a_worker_that_had_it_cached(app, children):
    worker = children.fork()
    worker.run(call, "back", 5)
    for _ in range(3):  # so that its memory has gone to another
        app.advance(seconds=2 * HOUR)
        want_room()
    others = app.figures().calls
    worker.run(call, "back", 2)

    assert (app.figures("back").calls, app.figures().calls) == (2, others + 2)


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_call_in_flight_keeps_its_series(app, children, is_killed):
    worker = children.fork()
    worker.run(call, "stream", 3)
    worker.run(hold, "stream")
    for _ in range(3):
        app.advance(seconds=2 * HOUR)
        want_room()
    assert (app.figures("stream").calls, app.figures("stream").in_flight) == (3, 1)

    app.advance(seconds=2 * HOUR)
    worker.kill() if is_killed else worker.run(release)
    want_room()
    figures = app.figures("stream")
    assert (figures.calls, figures.abandoned, figures.in_flight) == (4 - is_killed, is_killed, 0)


def test_a_histogram_does_not_fall_when_some_of_its_callers_retire(app):
    for caller in range(200):
        for origin in ("steady", f"caller {caller}"):
            with forkmeter.entry("/api", origin=origin):
                app.advance(ms=20)
        app.advance(seconds=1200)
        metrics = scrape(app.name)
        assert metrics.total("call_duration_seconds_bucket", le="0.025") == 2 * (caller + 1)

    assert metrics.total("call_duration_seconds_sum") == pytest.approx(8)
    assert (len(metrics.by("origin")) < 25, troubles(app.name)) == (True, set())


def test_a_total_does_not_fall_when_some_of_its_contexts_retire(app):
    for job in range(2500):
        with forkmeter.context(f"job {job}"), forkmeter.entry("db.query") as entry:
            entry.response_code = job % 5
            entry.add_traffic(received=2, sent=3)
            entry.fail()
        app.advance(seconds=1200)

    figures = app.figures("db.query")
    assert (figures.errors, figures.received, figures.sent) == (2500, 5000, 7500)
    assert (figures.response_codes, troubles(app.name)) == (dict.fromkeys("01234", 500), set())
    assert (app.parents("job 0"), app.parents("job 2499")) == ({}, {"db.query": None})


def test_a_call_whose_parent_has_retired_hangs_at_the_top(app):
    with forkmeter.entry("/old"):
        call("db.query")
    app.advance(seconds=2 * HOUR)
    call("db.query")
    want_room()

    assert (app.parents()["db.query"], "/old" in app.parents()) == (None, False)


def test_a_call_that_is_stuck_in_a_slot_delays_retiring_and_says_so(app):
    class Stuck:
        def entry(self, call):
            if call.resource == "stuck":
                has_begun.set()
                may_go_on.wait()

    has_begun, may_go_on = threading.Event(), threading.Event()
    forkmeter.add_slot(Stuck())
    thread = threading.Thread(target=call, args=["stuck"])
    thread.start()
    has_begun.wait()
    try:
        call("idle")
        app.advance(seconds=2 * HOUR)
        want_room()
        app.advance(seconds=61)
        eventually(lambda: call("steady") or troubles(app.name), {"retiring_stalled"})
        assert app.figures("idle").calls == 1
    finally:
        may_go_on.set()
        thread.join()

    eventually(lambda: call("steady") or app.figures("idle").calls, 0)
    assert app.figures("stuck").calls == 1


@pytest.mark.parametrize(
    ("callers", "busy_seconds"),
    [
        (30, 1),
        pytest.param(30, 60, marks=[pytest.mark.long, pytest.mark.endurance]),
        pytest.param(67, 1, marks=pytest.mark.long),
    ],
)
def test_an_api_of_300_routes_and_5_methods_fits_with_every_label(callers, busy_seconds):
    """Five callers, and so 7,500 series, are busy in each minute."""
    methods = ("GET", "POST", "PUT", "PATCH", "DELETE")
    with forkmeter.testing.App() as app:
        for first in range(0, callers, 5):
            busy = list(itertools.product(range(first, min(first + 5, callers)), range(300), methods))
            for _ in range(busy_seconds):
                for caller, route, method in busy:
                    with forkmeter.entry(
                        f"/api/v1/things{route}/<id>",
                        origin=f"service-{caller}",
                        request_code=method,
                        inbound=True,
                    ) as entry:
                        entry.response_code = 200
                app.advance(seconds=1)
            app.advance(seconds=60 - busy_seconds)

        series = [each for each in files.map_for_reading(app.name).read(False).series if each.calls]
        assert (len(series), {each.calls for each in series}) == (callers * 1500, {(("200", busy_seconds),)})
        assert (troubles(app.name), mebibytes(app.name) <= 62) == (set(), True)


def hold_some(worker):
    for number in range(worker % 64, 10_000, 64):
        call(f"resource {number % 100}", origin=str(number // 100))
    for number in range(40):
        hold(f"resource {(worker + number) % 100}", origin=str(number))


@pytest.mark.endurance
@pytest.mark.long
def test_every_call_in_flight_is_counted_with_256_workers_and_10_000_series(children):
    with forkmeter.testing.App() as app, children:
        for worker in range(256):
            children.fork().run(hold_some, worker)

        metrics = scrape(app.name)
        assert (metrics.total("series"), metrics.total("in_flight"), troubles(app.name)) == (
            10_000,
            256 * 40,
            set(),
        )


def test_a_longer_time_that_is_set_in_the_middle_of_a_sweep_harms_nothing():
    for steps in range(1, 24, 2):
        with forkmeter.testing.App(max_series=4000) as app:
            for number in range(2990):
                call(f"idle {number}")
            app.advance(seconds=2 * HOUR)
            want_room(10)
            call("steady", steps)
            files.map_for_control(app.name).retire_after = 100 * HOUR
            call("steady", 300)

            files.map_for_reading(app.name).check()
            assert app.figures("steady").calls == 300 + steps


def test_with_dev_shm_full_retiring_goes_on_and_no_total_falls():
    result = run_python(
        """
        import forkmeter.testing
        from tests.support.calls import call, hold, release
        from tests.support.metrics import scrape
        from tests.support.room import troubles
        with forkmeter.testing.App() as app:
            for caller in range(3000):
                call(f"/api/{caller % 20}", origin=str(caller))
            for _ in range(1000):  # more than the lane has room to list
                hold("stream")
            print(sorted(troubles(app.name)))
            before = scrape(app.name).total("call_duration_seconds_count", request_code="")
            for _ in range(4):
                app.advance(seconds=2400)
                for route in range(20):
                    call(f"/api/{route}", origin=str(route))
            call("new", origin="caller")
            release()
            metrics = scrape(app.name)
            print(metrics.total("call_duration_seconds_count", request_code="") - before >= 81)
            print(app.figures("new").calls)
            print(metrics.total("series") < 50, app.figures("stream").calls + app.figures("__overflow__").calls >= 1000)
    """,
        prefix=own_dev_shm("1500k"),
    )

    said = "['in_flight_missing', 'series_overflow', 'windows_missing']"
    assert (result.stdout, result.stderr) == (f"{said}\nTrue\n1\nTrue True\n", "")
