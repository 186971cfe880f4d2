"""SIGKILL and SIGSTOP at random instants. Each victim notes, in memory of the test's own, what it has finished."""

import itertools
import mmap
import os
import random
import signal
import threading

import pytest

import forkmeter
from forkmeter._segment import files
from forkmeter_collector._reader import take_snapshot
from tests.support.calls import call, hold
from tests.support.metrics import scrape
from tests.support.processes import eventually, forked, let_it_run

BEGUN, FINISHED, READY = range(3)


@pytest.fixture
def notes():
    return memoryview(mmap.mmap(-1, 24)).cast("q")


def keep_calling(notes, origins):
    notes[READY] = 1
    for origin in origins:
        notes[BEGUN] += 1
        with forkmeter.entry("victim", origin=origin) as entry:
            entry.response_code = "LONG_RESPONSE_CODE"
        notes[FINISHED] += 1


def totals(app):
    series = [series for series in take_snapshot(app).series if series.resource != "bystander"]
    calls = sum(count for one in series for _, count in one.calls)
    return calls, sum(one.abandoned for one in series), sum(one.in_flight for one in series)


def kill_one(notes, rng, origins, until, longest):
    notes[BEGUN] = notes[FINISHED] = notes[READY] = 0
    with forked(keep_calling, notes, origins):
        let_it_run(lambda: notes[until], rng, longest)


def assert_only_the_last_call_is_in_doubt(before, after, notes):
    calls, abandoned, in_flight = after
    assert notes[FINISHED] <= calls - before[0] <= notes[BEGUN]
    assert 0 <= abandoned - before[1] <= notes[BEGUN] - notes[FINISHED]
    assert in_flight == 0


@pytest.mark.long
@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.endurance)])
def test_a_kill_during_entries_and_exits_loses_no_finished_call(live_app, notes, seed):
    rng, after = random.Random(seed), (0, 0, 0)
    for _ in range(600):
        kill_one(notes, rng, itertools.repeat("o"), FINISHED, 0.0002)
        before, after = after, totals(live_app.name)
        assert_only_the_last_call_is_in_doubt(before, after, notes)

    assert after[1] > 10, "hardly any kill fell inside a call, so this proved little"


@pytest.mark.long
def test_a_kill_while_a_segment_or_a_series_is_made_leaves_it_whole_or_absent(name, notes):
    rng, outcomes = random.Random(1), set()
    forkmeter.configure(max_series=2000)
    for _ in range(600):
        kill_one(notes, rng, map(str, itertools.count()), READY, rng.choice([0.0005, 0.002, 0.008]))
        made = os.path.exists(files.path_of(name))
        outcomes.add((made, notes[FINISHED] > 0))
        after = totals(name) if made else (0, 0, 0)
        assert_only_the_last_call_is_in_doubt((0, 0, 0), after, notes)

        call("victim", origin=str(notes[FINISHED]))
        assert totals(name)[0] == after[0] + 1
        files.remove(name)
        forkmeter._native.detach()

    assert {(False, False), (True, True)} <= outcomes


def test_nobody_waits_for_a_stopped_worker(name, notes, children):
    """The bystander shares the victim's segment, and is made to need the very series it was stopped in."""
    rng, bystander = random.Random(2), children.fork()
    for _ in range(100):
        notes[BEGUN] = notes[FINISHED] = notes[READY] = extra = 0
        with forked(keep_calling, notes, map(str, itertools.count())) as pid:
            for _ in range(10):
                let_it_run(lambda: notes[READY], rng, 0.0005)
                os.kill(pid, signal.SIGSTOP)
                os.waitid(os.P_PID, pid, os.WSTOPPED)
                bystander.run(call_with_origin, str(notes[FINISHED]))
                extra += 1
                os.kill(pid, signal.SIGCONT)
        assert notes[FINISHED] <= totals(name)[0] - extra <= notes[BEGUN]
        files.remove(name)


def call_with_origin(origin):
    call("victim", origin=origin)


@pytest.mark.endurance
@pytest.mark.long
def test_no_total_falls_for_a_reader_while_lanes_change_hands(live_app, notes):
    def kill_many():
        rng = random.Random(3)
        for _ in range(500):
            kill_one(notes, rng, itertools.repeat("o"), FINISHED, 0.0001)

    with forked(kill_many) as pid:
        last, reads = (0, 0), 0
        while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            calls, abandoned, in_flight = totals(live_app.name)
            assert (calls >= last[0], abandoned >= last[1], in_flight <= 1) == (True, True, True)
            last, reads = (calls, abandoned), reads + 1

    assert (last[1] > 10, reads > 100) == (True, True)


def test_a_worker_killed_inside_a_call_leaves_one_abandoned_call_on_that_resource(app, children):
    def seen():
        metrics = scrape(app.name)
        return (
            metrics.by("resource", "abandoned_total"),
            metrics.total("in_flight"),
            metrics.total("calls_total"),
        )

    worker = children.fork()
    worker.run(call, "fine", 3)
    worker.run(hold, "/report")
    assert seen() == ({"fine": 0, "/report": 0}, 1, 3)

    worker.kill()
    assert seen() == ({"fine": 0, "/report": 1}, 0, 3)

    children.fork().run(call, "/report")
    assert seen() == ({"fine": 0, "/report": 1}, 0, 4)


def test_workers_that_start_together_share_one_segment_and_one_of_each_series(name, children):
    def make_series():
        for number in range(1000):
            call(f"resource {number}")

    children.run_together(6, make_series)

    snapshot = take_snapshot(name)
    assert [series.calls for series in snapshot.series] == [(("", 6),)] * 1000
    assert snapshot.segment_bytes < 6 * 2**20


def test_threads_lose_nothing(live_app):
    def work():
        for number in range(20_000):
            with forkmeter.context("threads"), forkmeter.entry("a", origin=str(number % 500)) as entry:
                entry.response_code = number % 3

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    eventually(lambda: live_app.figures().calls, 80_000)
    for thread in threads:
        thread.join()

    assert (live_app.figures().calls, live_app.figures().in_flight) == (80_000, 0)
