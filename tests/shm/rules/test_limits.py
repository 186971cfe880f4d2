"""Rules under races and kills, with real processes."""

import asyncio
import itertools
import mmap
import os
import random
import threading
from contextlib import ExitStack

import pytest

import forkmeter
from forkmeter import aio
from forkmeter._rules import schema, store
from forkmeter._segment import files
from tests.support.calls import admitted, held, hold, release
from tests.support.metrics import scrape
from tests.support.processes import DEADLINE, eventually, forked, kill_while_it_repeats, run_python

BREAKER = {"resource": "a", "grade": 2, "count": 2, "timeWindow": 10, "minRequestAmount": 1}


def race(workers, function, *args):
    for worker in workers:
        worker.begin(function, *args)
    return [worker.result() for worker in workers]


@pytest.mark.parametrize(
    ("kind", "rule"),
    [
        ("flow", {"resource": "a", "count": 100}),
        ("flow", {"resource": "a", "count": 100, "limitApp": "other"}),
        ("flow", {"resource": "[a-z]", "count": 100, "regex": True}),
        ("system", {"qps": 100}),
        ("param", {"resource": "a", "count": 100, "paramIdx": 0}),
    ],
    ids=str,
)
def test_eight_racing_processes_get_exactly_the_limit_every_time(app, children, kind, rule):
    forkmeter.load_rules(kind, [rule])
    workers = [children.fork() for _ in range(8)]
    for _ in range(25):
        assert sum(race(workers, lambda: admitted("a", 400, origin="o", inbound=True, args=["key"]))) == 100
        app.advance(ms=1001)

    assert (app.figures().calls, app.figures().blocked) == (2500, 25 * 3100)


def test_threads_that_attach_together_all_meet_the_rule(app):
    forkmeter.load_rules("flow", [{"resource": "a", "count": 100}])
    for _ in range(20):
        forkmeter._native.detach()
        threads = [threading.Thread(target=admitted, args=("a", 200)) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        app.advance(seconds=1)

    assert app.figures().calls == 2000


def test_no_window_of_the_real_clock_passes_the_limit(live_app, children):
    forkmeter.load_rules("flow", [{"resource": "a", "count": 50}])

    def hammer():
        while live_app.figures().calls < 150:
            admitted("a", 2000)

    children.run_together(4, hammer)
    segment = files.map_for_reading(live_app.name)
    eventually(lambda: sum(window.passed for _, window in segment.read_seconds(0, 0)[1][0].seconds) >= 150)
    assert max(window.passed for _, window in segment.read_seconds(0, 0)[1][0].seconds) == 50


@pytest.mark.parametrize(
    ("kind", "rule"),
    [
        ("flow", {"resource": "a", "count": 2, "grade": 0}),
        ("param", {"resource": "a", "count": 2, "grade": 0, "paramIdx": 0}),
    ],
    ids=["flow", "param"],
)
def test_a_concurrency_limit_is_never_exceeded(live_app, kind, rule):
    forkmeter.load_rules(kind, [rule])
    inside = mmap.mmap(-1, 16)  # a flag for each worker, then the most that each has seen inside

    def work(me):
        for _ in range(3000):
            try:
                with forkmeter.entry("a", args=["key"]):
                    inside[me] = 1
                    os.sched_yield()
                    inside[8 + me] = max(inside[8 + me], sum(inside[:8]))
                    inside[me] = 0
            except forkmeter.Blocked:
                os.sched_yield()

    with ExitStack() as stack:
        for pid in [stack.enter_context(forked(work, me)) for me in range(8)]:
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)

    assert (max(inside[8:]), live_app.figures().blocked > 0) == (2, True)


@pytest.mark.parametrize(
    ("kind", "rule"),
    [
        ("flow", {"resource": "a", "count": 2, "grade": 0}),
        ("system", {"maxThread": 1}),
        ("param", {"resource": "a", "count": 2, "grade": 0, "paramIdx": 0}),
    ],
    ids=["flow", "system", "param"],
)
@pytest.mark.parametrize("lane_is_taken_over", [False, True])
def test_a_killed_workers_permits_come_back_with_no_collector(app, children, kind, rule, lane_is_taken_over):
    def take():
        return hold("a", inbound=True, args=["key"])

    forkmeter.load_rules(kind, [rule])
    victim, successor = children.fork(), children.fork()
    assert [victim.run(take), take(), take()] == [True, True, False]
    victim.kill()
    if lane_is_taken_over:
        successor.run(admitted, "b")

    eventually(take, seconds=2)
    assert not take()


def test_kills_at_random_instants_leak_no_permit(live_app):
    forkmeter.load_rules("flow", [{"resource": "a", "count": 500, "grade": 0}])
    rng = random.Random(1)
    for _ in range(300):
        kill_while_it_repeats(lambda: admitted("a"), rng)

    assert live_app.figures().abandoned > 5
    eventually(lambda: [hold("a") for _ in range(500)] and len(held), 500, seconds=2)
    assert not hold("a")


def test_one_workers_errors_open_the_breaker_for_all_and_a_killed_probe_is_replaced(app, children):
    def state():
        return scrape(app.name).total("breaker_state", resource="a", rule="1")

    forkmeter.load_rules("degrade", [BREAKER])
    failing, prober = children.fork(), children.fork()
    assert (failing.run(admitted, "a", 5, True), admitted("a"), state()) == (3, 0, 1)

    app.advance(seconds=10)
    assert (prober.run(hold, "a"), admitted("a"), state()) == (True, 0, 2)
    prober.kill()

    eventually(lambda: admitted("a"), seconds=2)
    assert (state(), failing.run(admitted, "a", 5)) == (0, 5)


def test_dropped_and_inherited_entries_neither_keep_nor_free_what_is_not_theirs(app, children):
    forkmeter.load_rules("flow", [{"resource": "a", "count": 1, "grade": 0}])
    forkmeter.entry("a")
    assert hold("a")

    child = children.fork()
    child.run(release)
    assert not child.run(hold, "a")


def test_a_limit_counts_what_came_before_its_rule(app, children):
    other = children.fork()
    other.run(admitted, "rate", 3)
    app.advance(ms=500)
    other.run(admitted, "rate", 4)
    other.run(hold, "pool")

    forkmeter.load_rules(
        "flow", [{"resource": "rate", "count": 10}, {"resource": "pool", "count": 2, "grade": 0}]
    )

    assert (admitted("rate", 10), hold("pool"), hold("pool")) == (3, True, False)
    app.advance(ms=500)
    other.run(release)
    assert (admitted("rate", 10), hold("pool"), hold("pool")) == (3, True, False)


@pytest.mark.parametrize("idle_ms", [4096 * 500, 4097 * 500])
def test_a_gate_that_idled_until_its_stamp_wrapped_is_empty(app, idle_ms):
    forkmeter.load_rules("flow", [{"resource": "a", "count": 5}])
    admitted("a", 5)
    app.advance(ms=idle_ms)

    assert admitted("a", 10) == 5


@pytest.mark.long
def test_rules_swapped_a_thousand_times_under_load_are_never_torn_and_take_no_room(live_app, children):
    def rules_for(turn):
        mark = {"id": turn, "regex": turn % 2 == 1}
        return [{"resource": name, "count": 0, **mark} for name in ("a", *map(str, range(turn % 50)), "z")]

    def keep_calling():
        turns = set()
        while 1000 not in turns:
            with pytest.raises(forkmeter.Blocked) as refusal:
                forkmeter.entry(random.choice("az"))
            turns.add(refusal.value.rule["id"])
            rules = store.in_force(forkmeter._native.attached())["flow"].rules
            assert rules == schema.parse("flow", rules_for(rules[0]["id"])).rules
        return len(turns)

    workers, segment = [children.fork() for _ in range(2)], files.map_for_control(live_app.name)
    forkmeter.load_rules("flow", rules_for(0))
    for worker in workers:
        worker.begin(keep_calling)
    eventually(lambda: scrape(live_app.name).total("workers"), 3)
    for turn in range(1, 1001):
        if turn < 500:
            forkmeter.load_rules("flow", rules_for(turn))
        else:
            store.set_by_operator(segment, "flow", schema.parse("flow", rules_for(turn)).rules)
        if turn == 100:
            used = segment.used

    assert min(worker.result() for worker in workers) > 10
    assert (segment.used - used <= 65_536, live_app.figures().calls) == (True, 0)


def test_a_writer_killed_at_any_instant_leaves_whole_rules(live_app):
    segment, rng = files.map_for_control(live_app.name), random.Random(2)
    counts = itertools.count(1)

    def write():
        rules = schema.parse("flow", [{"resource": "a", "count": next(counts)}]).rules
        store.set_by_operator(segment, "flow", rules)

    for _ in range(200):
        kill_while_it_repeats(write, rng)
        assert [rule["resource"] for rule in store.in_force(segment)["flow"].rules] == ["a"]

    assert len(store.read(segment)) <= 3


def test_rules_still_apply_past_the_series_limit_and_to_a_flood_of_origins():
    with forkmeter.testing.App(max_series=16) as app:
        forkmeter.load_rules(
            "flow", [{"resource": "late", "count": 3}, {"resource": "a", "count": 1, "limitApp": "other"}]
        )
        passed = sum(admitted("a", 2, origin=str(number)) for number in range(2000))
        for number in range(100):
            admitted(f"resource {number}")

        assert passed == 762 + 1  # those that found room have a limit each, and the rest share one
        assert (admitted("late", 10), app.figures("late").calls) == (3, 0)


def test_without_shared_memory_rules_limit_privately(name):
    os.mkfifo(files.path_of(name))
    forkmeter.load_rules("flow", [{"resource": "a", "count": 2, "grade": 0}])

    assert [hold("a") for _ in range(3)] == [True, True, False]


QUEUE = [{"resource": "a", "count": 10, "controlBehavior": 2}]


def test_on_an_event_loop_a_plain_entry_is_refused_and_an_awaited_one_waits(app):
    forkmeter.load_rules("flow", QUEUE)

    async def wait_turn():
        async with aio.entry("a"):
            admitted("inner")

    async def main():
        assert admitted("a", 3) == 1
        first, cancelled = asyncio.create_task(wait_turn()), asyncio.create_task(wait_turn())
        await asyncio.sleep(0)
        assert (first.done(), app.figures().in_flight) == (False, 0)
        cancelled.cancel()
        app.advance(ms=100)  # the refused calls took no place in the queue
        await asyncio.wait_for(first, DEADLINE)

    asyncio.run(main())
    figures = app.figures("a")
    assert (figures.calls, figures.blocked, figures.abandoned, figures.seconds) == (2, 2, 0, 0.1)
    assert app.parents()["inner"] == "a"


def test_under_gevent_other_greenlets_run_while_one_queues(app, monkeypatch):
    pytest.importorskip("gevent")
    # greenlet copies whole stacks, with the guard bytes that ASan has put in them.
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0:replace_intrin=0")
    result = run_python(f"""
        import forkmeter
        from gevent import monkey, sleep, spawn
        monkey.patch_all()
        forkmeter.load_rules("flow", {QUEUE})
        first, second = (spawn(lambda: forkmeter.entry("a").exit()) for _ in range(2))
        sleep(0)
        print(first.ready(), second.ready())
        forkmeter._native.attached().advance(10**8)
        second.get()
    """)

    assert (result.stdout, app.figures().calls) == ("True False\n", 2)
