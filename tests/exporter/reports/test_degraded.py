"""Each degraded state is caused for real, shows in /metrics and in the doctor, and ends."""

import json
import os
import re
import signal
from dataclasses import replace

import pytest

import forkmeter
import forkmeter.prometheus
from forkmeter import _native
from forkmeter._segment import files
from forkmeter.testing import App
from forkmeter_collector._health import EVENT_SECONDS, REASONS, REPLACEMENT_SECONDS
from forkmeter_collector._reader import take_snapshot
from forkmeter_exporter._reports.doctor import examine_app
from tests.shm.segment.test_damage import DAMAGE
from tests.support import first_release
from tests.support.calls import admitted, call
from tests.support.metrics import client, scrape
from tests.support.processes import eventually, run_python
from tests.support.servers import cli
from tests.support.tools import ROOT, own_dev_shm


def degraded(app):
    """The doctor's finding for each reason that is at 1 in /metrics. The two must agree."""
    found = {
        match[1]: finding
        for finding in examine_app(app)[1]
        if (match := re.search(r"is degraded by (\w+)", finding.fact))
    }
    gauges = scrape(app).by("reason", "degraded")
    assert {reason: value for reason, value in gauges.items() if value} == dict.fromkeys(found, 1)
    assert all(finding.cure for finding in found.values())
    return found


def only(app, reason):
    found = degraded(app)
    assert list(found) == [reason]
    return found[reason].fact


def ends_after(app, seconds):
    app.advance(seconds=seconds - 2)
    assert degraded(app.name)
    app.advance(seconds=2)
    assert degraded(app.name) == {}


@pytest.fixture
def old_worker(name):
    """Starts a worker of the first release, which has made a call."""
    started = []

    def start(**variables):
        started.append(worker := first_release.Process(**variables))
        worker.run("import forkmeter; forkmeter.entry('a').exit()")
        return worker

    yield start
    for worker in started:
        worker.kill()


def test_a_healthy_app_has_every_reason_at_zero_and_the_docs_have_each(app):
    call("a")
    names = [reason.name for reason in REASONS]
    section = (ROOT / "docs/metrics.md").read_text().partition("## When an app is degraded")[2]

    assert scrape(app.name).by("reason", "degraded") == dict.fromkeys(names, 0)
    assert re.findall(r"(?m)^\| `(\w+)` \|", section) == names


def test_series_overflow_shows_everywhere_and_its_count_outlasts_its_series():
    with App(max_series=16, retire_after=600) as app:
        for number in range(10):
            call("greedy", origin=str(number))

        assert only(app.name, "series_overflow").endswith(
            "6 calls so far, last 0 s ago, and 'greedy' has the most series (5)"
        )
        assert "DEGRADED (series_overflow" in cli("top", "--app", app.name, "--interval=0.1").stdout
        [shown] = client(app.name).get("/page/view").json["findings"]["degraded"]
        assert shown["fault"] == REASONS[0].fault
        ends_after(app, EVENT_SECONDS)

        def is_retired():
            app.advance(seconds=601)
            call("other")
            return not app.figures("greedy").calls

        eventually(is_retired)
        assert scrape(app.name).total("overflowed_calls_total") == 6


def test_label_set_overflow():
    with App(max_series=16) as app:
        counter = forkmeter.prometheus.Counter("hits", "Hits.", ["user"], registry=None)
        for number in range(20):
            counter.labels(str(number)).inc()

        assert "4 updates so far" in only(app.name, "label_set_overflow")
        assert scrape(app.name).total("overflowed_updates_total") == 4
        ends_after(app, EVENT_SECONDS)


def test_a_hot_parameter_rule_with_more_values_than_there_is_room_for():
    with App(max_series=16) as app:
        forkmeter.load_rules("param", [{"resource": "a", "paramIdx": 0, "count": 1}])
        for value in range(50_000):
            admitted("a", args=[value])

        only(app.name, "rule_not_enforced")
        ends_after(app, EVENT_SECONDS)


def test_callers_that_share_a_limit():
    with App(max_series=16) as app:
        forkmeter.load_rules("flow", [{"resource": "a", "count": 1, "limitApp": "other"}])
        assert sum(admitted("a", origin=str(number)) for number in range(1000)) < 1000

        assert set(degraded(app.name)) == {"limits_pooled", "series_overflow"}
        ends_after(app, EVENT_SECONDS)


def test_a_worker_that_is_stopped_inside_a_slot_stalls_retiring(children):
    class Stopping:
        def entry(self, call):
            os.kill(os.getpid(), signal.SIGSTOP)

    def go_on():
        app.advance(seconds=31)
        call("0")
        return degraded(app.name)

    with App(max_series=100, retire_after=10) as app:
        stuck = children.fork()
        stuck.begin(lambda: (forkmeter.add_slot(Stopping()), call("0")))
        os.waitid(os.P_PID, stuck.pid, os.WSTOPPED)
        for number in range(80):
            call(str(number))

        assert list(eventually(go_on)) == ["retiring_stalled"]
        stuck.kill()
        eventually(go_on, {})


def test_more_workers_than_max_workers(children):
    with App(max_workers=2) as app:
        workers = [children.fork() for _ in range(3)]
        for worker in workers:
            assert degraded(app.name) == {}
            worker.run(call, "a")

        assert only(app.name, "too_many_workers").endswith("3 against 2")
        workers[0].kill()
        assert degraded(app.name) == {}


def test_settings_that_lost_to_the_segments(name, children):
    latecomer = children.fork()
    call("a")
    latecomer.run(lambda: (forkmeter.configure(max_series=500), call("a")))

    assert only(name, "settings_ignored").endswith("in 1 of 2 workers")
    latecomer.kill()
    assert degraded(name) == {}


@pytest.mark.parametrize("spoil", [os.unlink, DAMAGE["cut short"]], ids=["deleted", "damaged"])
def test_a_replaced_segment_shows_for_an_hour(name, spoil):
    call("a")
    identity = take_snapshot(name).identity
    spoil(files.path_of(name))
    eventually(lambda: call("a") or _native.attached().identity != identity)

    only(name, "segment_replaced")
    # A segment that a worker makes has the real clock.
    [reason] = [reason for reason in REASONS if reason.name == "segment_replaced"]
    snapshot = take_snapshot(name)
    later = [
        replace(snapshot, now_ms=snapshot.now_ms + seconds * 1000)
        for seconds in (REPLACEMENT_SECONDS - 300, REPLACEMENT_SECONDS)
    ]
    assert [reason.sign(each) is not None for each in later] == [True, False]


def test_a_private_worker_shows_with_and_without_a_readable_segment(name, children):
    worker = children.fork()
    children.fork().run(call, "a")
    os.chmod(files.path_of(name), 0o644)
    worker.run(call, "a")

    only(name, "counting_privately")
    assert scrape(name).total("segment_readable") == 0
    os.chmod(files.path_of(name), 0o600)
    only(name, "counting_privately")
    eventually(lambda: worker.run(call, "a") or degraded(name), {})


def test_workers_of_two_releases_with_each_segments_lanes_counted_apart(name, old_worker):
    old = old_worker(FORKMETER_MAX_WORKERS="1")
    assert degraded(name) == {}
    forkmeter.configure(max_workers=1)
    call("a")

    assert only(name, "mixed_releases").endswith("1 old and 1 new")
    old.kill()
    assert degraded(name) == {}


def test_the_first_release_alone_tells_of_overflow_and_of_extra_workers(name, old_worker):
    first, extra = (old_worker(FORKMETER_MAX_WORKERS="1", FORKMETER_MAX_SERIES="16") for _ in range(2))
    assert "share a lane" in only(name, "too_many_workers")
    extra.kill()
    first.run("for number in range(30): forkmeter.entry('a', origin=str(number)).exit()")
    overflowed = scrape(name).total("calls_total", origin="__overflow__")

    assert f"{overflowed:.0f} calls so far" in only(name, "series_overflow")
    assert json.loads(cli("config", "show", "--json").stdout)["retire_after"] is None
    forkmeter.configure(max_series=16, retire_after=90)
    for number in range(10):
        call("b", origin=str(number))
    assert scrape(name).total("overflowed_calls_total") == overflowed + 6
    assert "retire_after = 90\n" in cli("config", "show").stdout


def test_what_follows_from_a_full_dev_shm_has_that_for_its_cure():
    result = run_python(
        """
        import contextlib, json, os, forkmeter.testing
        from tests.exporter.reports.test_degraded import admitted, call, degraded, eventually
        from tests.support.calls import hold, release

        def fill():
            with open("/dev/shm/filler", "wb", buffering=0) as filler, contextlib.suppress(OSError):
                while True:
                    filler.write(bytes(4096))

        def report(app):
            print(json.dumps({reason: finding.cure for reason, finding in degraded(app).items()}))

        with forkmeter.testing.App() as app:
            call("a")
            fill()
            for number in range(3000):
                call(str(number))
            for _ in range(20_000):
                hold("a")
            forkmeter.load_rules("flow", [{"resource": os.urandom(60).hex(), "count": 1} for _ in range(2000)])
            report(app.name)
            release()
            os.unlink("/dev/shm/filler")
            forkmeter.load_rules("flow", [])
            app.advance(seconds=300)
            call("new")
            report(app.name)

        fill()
        forkmeter.configure(app="late")
        call("a")
        report("late")
        os.unlink("/dev/shm/filler")
        eventually(lambda: call("a") or degraded("late"), {})
        """,
        prefix=own_dev_shm("8m"),
        env={"PYTHONPATH": str(ROOT)},
    )

    full, mended, late = map(json.loads, result.stdout.splitlines())
    assert set(full) == {"series_overflow", "windows_missing", "in_flight_missing", "rule_not_enforced"}
    assert (mended, list(late)) == ({}, ["counting_privately"])
    assert all(cure.startswith("/dev/shm is full") for cure in (full | late).values())
