"""Rates and intervals count each call once while series retire, and segments come and go."""

import os
from dataclasses import replace

import pytest

import forkmeter
from forkmeter import _native
from forkmeter._segment import files
from forkmeter.testing import App
from forkmeter_collector._activity import activity_by
from forkmeter_collector._changes import sharing_rows
from forkmeter_collector._reader import take_snapshot
from forkmeter_collector._traffic import Intervals
from forkmeter_exporter._top.views import VIEWS
from forkmeter_exporter._top.window import Window
from tests.support import first_release
from tests.support.calls import call
from tests.support.metrics import client
from tests.support.processes import eventually


def send(times, resource="a", **arguments):
    for _ in range(times):
        with forkmeter.entry(resource, request_code="GET", inbound=True, **arguments) as entry:
            entry.add_traffic(sent=10)


class Watcher:
    def __init__(self, app):
        self._app, self._intervals = app, Intervals()
        self.last = take_snapshot(app, windows=True)
        self._intervals.since_last(self._app)

    def new_calls(self):
        """Those of resource `a` since the last look. The traffic log and every view of `top` must agree."""
        before, self.last = self.last, take_snapshot(self._app, windows=True)
        before = replace(before, now_ms=self.last.now_ms - 1000)
        logged = self._intervals.since_last(self._app).values()
        calls = sum(traffic.calls for traffic in logged)
        assert sum(traffic.sent for traffic in logged) == 10 * calls
        for name in ("resources", "tree", "codes"):
            rows = [row for row in VIEWS[name].rows(Window(before, self.last)) if row["resource"] == "a"]
            assert sum(row["calls_per_second"] for row in rows) == calls
        timed = activity_by(before, self.last).values()
        assert all(each.p99_ms is None or 0 < each.p99_ms < 10_000 for each in timed)
        return calls


def last_minute(app):
    """The calls of resource `a`, by the page and by Sentinel's commands."""
    web = client(app)
    drawn = web.get("/page/view?view=endpoint&name=a&range=1m").json["row"]["calls"]
    nodes = [node for node in web.get("/jsonTree").json if node["resource"] == "a"]
    assert drawn == sum(node["oneMinutePass"] for node in nodes)
    assert drawn == web.get("/clusterNodeById?id=a").json["oneMinutePass"]
    return drawn


@pytest.fixture
def crowded():
    with App(max_series=40, retire_after=100) as app:
        yield app


def retire_until(app, is_done, keep):
    """Returns how often `keep` was called."""
    rounds = []

    def step():
        app.advance(seconds=61)
        rounds.append(keep())
        for number in range(30):
            call(str(number))
        call(f"new at {app.now_ms}")  # room is made only when a new series wants it
        return is_done(take_snapshot(app.name).series)

    eventually(step)
    return len(rounds)


def test_a_series_that_retires_and_comes_back_from_zero(crowded):
    send(500, origin="gone")
    send(1, origin="stays")
    watcher = Watcher(crowded.name)

    def has_gone(rows):
        return all(row.origin != "gone" for row in rows)

    rounds = retire_until(crowded, has_gone, lambda: send(1, origin="stays"))
    assert watcher.new_calls() == rounds
    send(7, origin="gone")
    assert watcher.new_calls() == 7
    retire_until(crowded, has_gone, lambda: None)
    send(3, origin="gone")
    assert (watcher.new_calls(), last_minute(crowded.name)) == (3, 3)


@pytest.mark.parametrize("kept", ["first", "second"])
def test_a_context_that_retires_while_its_labels_stay_in_use(crowded, kept):
    def send_in(context, times):
        with forkmeter.context(context):
            send(times)

    send_in("first", 500)
    send_in("second", 300)
    watcher = Watcher(crowded.name)
    rounds = retire_until(
        crowded,
        lambda rows: any(row.is_remainder or not row.context for row in rows),
        lambda: send_in(kept, 1),
    )

    assert (watcher.new_calls(), last_minute(crowded.name)) == (rounds, 1)
    assert crowded.figures("a").calls == 800 + rounds
    send_in("first", 2)
    send_in("second", 3)
    assert (watcher.new_calls(), last_minute(crowded.name)) == (5, 6)


def test_snapshots_that_are_kept_share_the_rows_of_idle_series(app):
    call("idle")
    call("busy")
    before = take_snapshot(app.name)
    call("busy")
    call("new")
    after = take_snapshot(app.name)

    shared = sharing_rows(before, after)
    assert shared == after
    assert [row.resource for row in shared.series if any(row is old for old in before.series)] == ["idle"]


def test_totals_that_are_carried_over_from_a_deleted_segment(name):
    send(500)
    watcher = Watcher(name)
    os.unlink(files.path_of(name))
    eventually(lambda: call("other") or _native.attached().identity != watcher.last.identity)
    send(4)

    assert (watcher.new_calls(), last_minute(name)) == (4, 4)
    assert client(name).get("/traffic?format=json").json[0]["calls"] == 504


@pytest.mark.parametrize("buckets", [None, [1, 2]], ids=["same buckets", "other buckets"])
def test_from_the_first_releases_segment_to_two_and_to_one(name, request, buckets):
    old = first_release.Process()
    request.addfinalizer(old.kill)
    old_send = """
        import forkmeter
        for _ in range(times):
            with forkmeter.entry("a", request_code="GET", inbound=True) as entry:
                entry.add_traffic(sent=10)
    """
    old.run(old_send, times=500)
    watcher = Watcher(name)
    forkmeter.configure(buckets=buckets)
    if buckets:  # as when the new segment was made before the old worker came
        files.create(name, watcher.last.shape._replace(buckets=(1.0, 2.0)))
    old.run(old_send, times=2)
    assert watcher.new_calls() == 2

    send(3)
    old.run(old_send, times=4)
    assert (watcher.new_calls(), watcher.last.layouts, last_minute(name)) == (7, (1, 2), 509)

    def finished_by_sentinel():
        lines = client(name).get("/metric?startTime=0&endTime=9999999999999&identity=a").text.splitlines()
        return sum(int(line.split("|")[4]) for line in lines)

    eventually(finished_by_sentinel, 509)
    old.kill()
    eventually(lambda: call("other") or take_snapshot(name).layouts, (2,))
    send(5)
    assert watcher.new_calls() == 5
    assert client(name).get("/traffic?format=json").json[0]["calls"] == 514
