"""Each inner call counts under its real parent and endpoint, and the rest of the time is the endpoint's own."""

import asyncio
import contextvars
import json
import os
import random
from collections import Counter
from contextlib import ExitStack

import pytest

import forkmeter
import forkmeter.testing
from forkmeter import entry
from forkmeter._segment import files
from forkmeter._web.exchange import Exchange
from forkmeter_collector._reader import Reader
from tests.support.calls import admitted, call
from tests.support.metrics import scrape
from tests.support.processes import kill_while_it_repeats
from tests.support.room import troubles
from tests.support.seeds import seeds


def request(name):
    return entry(name, inbound=True)


def rows(app, field="calls"):
    return {tuple(key): getattr(totals, field) for key, totals in Reader(app.name).breakdown().items()}


def own(app):
    return {key[0]: seconds for key, seconds in rows(app, "own_seconds").items() if not key[1]}


def test_a_call_counts_where_it_was_made_and_not_where_it_was_first_seen(app):
    with request("/home"):
        call("db")
    with request("/cart"), entry("load"):
        for number in range(50):
            with entry("db") as query:
                app.advance(ms=2)
                if number < 3:
                    query.fail()

    metrics, where = scrape(app.name), {"endpoint": "/cart", "parent": "load", "resource": "db"}
    assert [metrics.total(f"inner_{name}_total", **where) for name in ("calls", "errors", "seconds")] == [
        50,
        3,
        0.1,
    ]
    assert metrics.by("endpoint", "inner_calls_total", resource="db") == {"/home": 1, "/cart": 50}
    assert metrics.by("endpoint", "endpoint_calls_total") == {"/home": 1, "/cart": 1}


@pytest.mark.parametrize("seed", seeds(10))
def test_calls_that_overlap_in_any_way_leave_the_time_in_which_none_ran(app, seed):
    rng, calls, seconds, own_time = random.Random(seed), Counter(), Counter(), Counter()
    running, now = [], 0  # each is an entry, its request, and its key
    for _ in range(400):
        if not running or rng.random() < 0.1:
            name = rng.choice(["/a", "/b"])
            new = entry(name, inbound=True, detached=True)
            running.append((new, new, (name, "", ""), now))
        elif rng.random() < 0.5:
            parent, its_request, key, _ = rng.choice(running)
            with parent.as_parent():
                name = rng.choice("xyz")
                running.append(
                    (entry(name, detached=True), its_request, (key[0], key[2] or key[0], name), now)
                )
        else:
            ended, _, key, began = running.pop(rng.randrange(len(running)))
            ended.exit()
            calls[key] += 1
            seconds[key] += now - began
        step = rng.randrange(5)
        for each, its_request, _, _ in running:
            if each is its_request and sum(other[1] is each for other in running) == 1:
                own_time[each] += step
        now += step
        app.advance(seconds=step)
        for each in [each for each in own_time if not any(each is other[0] for other in running)]:
            seconds["own", repr(each).split("'")[1]] += own_time.pop(each)

    assert rows(app) == calls
    assert rows(app, "seconds") == {key: seconds[key] for key in calls}
    assert own(app) == {name: seconds["own", name] for name in own(app)} != {}


def test_children_under_gather_and_in_threads_belong_to_their_request(app):
    def in_a_thread():
        with entry("file"):
            app.advance(seconds=5)

    async def fetch():
        with entry("http"):
            await asyncio.sleep(0)
            app.advance(seconds=1)
            await asyncio.sleep(0)

    async def handle():
        with request("/page"):
            app.advance(seconds=3)
            await asyncio.gather(fetch(), fetch())
            await asyncio.to_thread(in_a_thread)

    asyncio.run(handle())
    assert rows(app, "seconds") == {
        ("/page", "", ""): 10,
        ("/page", "/page", "http"): 4,
        ("/page", "/page", "file"): 5,
    }
    assert own(app) == {"/page": 3}


def test_a_child_that_outlives_its_request_counts_whole_but_later_work_is_not_blamed_on_it(app):
    with request("/signup"):
        app.advance(seconds=1)
        with forkmeter.context("background"):
            later = contextvars.copy_context()
        mail = entry("mail", detached=True)
        app.advance(seconds=1)
    app.advance(seconds=8)
    mail.exit()
    later.run(call, "poll")

    assert (rows(app, "seconds"), own(app)) == (
        {("/signup", "", ""): 2, ("/signup", "/signup", "mail"): 9},
        {"/signup": 1},
    )


def test_the_endpoint_is_the_outermost_inbound_call_that_still_runs(app):
    with entry("server"), request("/a"), forkmeter.context("other"), request("task"):
        call("db")
        left = entry("stream")
        place = contextvars.copy_context()
    place.run(call, "/next", inbound=True)
    left.exit()
    with entry("job"):
        call("db")

    assert set(rows(app)) == {
        ("/a", "", ""),
        ("/a", "/a", "task"),
        ("/a", "task", "db"),
        ("/a", "task", "stream"),
        ("/next", "", ""),
        ("", "job", "db"),
    }


def test_a_call_that_is_refused_or_dropped_is_in_no_row_and_stops_covering_time(app):
    forkmeter.load_rules("flow", [{"resource": "shut", "count": 0}])
    with request("/a"):
        admitted("shut")
        dropped = entry("lost")
        app.advance(seconds=2)
        del dropped
        app.advance(seconds=1)
    admitted("shut", inbound=True)

    assert (rows(app), own(app)) == ({("/a", "", ""): 1}, {"/a": 1})


def test_a_forked_child_is_no_part_of_its_parents_request(app):
    with request("/a"), forkmeter.context("other"):
        if not (pid := os.fork()):
            call("db")
            os._exit(0)
        os.waitpid(pid, 0)

    assert rows(app) == {("/a", "", ""): 1}


def test_deep_recursion_takes_two_rows(app):
    with request("/a"), ExitStack() as stack:
        for _ in range(20_000):
            stack.enter_context(entry("walk"))

    assert rows(app) == {("/a", "", ""): 1, ("/a", "/a", "walk"): 1, ("/a", "walk", "walk"): 19_999}


def test_any_name_is_served_as_its_series_is(app):
    names = ['"\\\n\0é🛒', "\ud800", "x" * 5000]
    for name in names:
        with request(name):
            call(name)

    metrics = scrape(app.name)
    assert metrics.by("endpoint", "inner_calls_total") == dict.fromkeys(metrics.by("resource"), 1)
    assert len(json.dumps(list(rows(app)))) < 2000


def test_a_flood_of_rows_overflows_with_notice_and_idle_ones_make_way():
    with forkmeter.testing.App(max_series=100) as app:
        for number in range(400):
            with request(f"/{number % 20}"):
                call(f"db{number // 20}")
        counted = rows(app)
        assert (sum(counted.values()), len(counted), troubles(app.name)) == (800, 101, {"label_set_overflow"})

        app.advance(seconds=7200)
        with request("/new"):
            call("db")
        assert rows(app)["/new", "/new", "db"] == 1


def test_rows_are_carried_over_when_the_segment_is_deleted():
    with forkmeter.testing.App(real_clock=True) as live:
        with request("/b"):
            call("db", 3)
        os.unlink(files.path_of(live.name))
        forkmeter._native.refresh()
        with request("/b"):
            call("db")

        assert rows(live) == {("/b", "", ""): 2, ("/b", "/b", "db"): 4}


def test_kills_lose_no_inner_call_that_had_returned(live_app):
    def work():
        with request("/a"):
            call("db", 5)

    rng, kills = random.Random(1), 100
    for _ in range(kills):
        kill_while_it_repeats(work, rng)

    finished = live_app.figures("db").calls
    assert kills <= finished - kills <= rows(live_app)["/a", "/a", "db"] <= finished


def test_what_an_exit_hook_calls_does_not_prolong_the_call_that_has_ended(app):
    class Audit:
        def exit(self, ended):
            if ended.resource == "db":
                app.advance(seconds=4)
                call("audit")

    forkmeter.add_slot(Audit())
    with request("/a"), entry("db"):
        app.advance(seconds=1)

    assert own(app) == {"/a": 4}


def test_rows_stay_exact_while_the_process_outgrows_and_forgets_its_table(app):
    names = [f"{number}{'x' * 100_000}" for number in range(120)]
    for _ in range(2):
        with request("/a"):
            for name in names:
                call("".join([name, "!"]))

    assert Counter(rows(app).values()) == {2: 121}


def early(app, names):
    """A request whose middleware makes these calls, of a second each, before its route is known."""
    exchange = Exchange(None, "GET", "/a")
    with exchange.arrival():
        for name in names:
            with entry("session"), entry(name) as query:
                app.advance(seconds=1)
                query.fail()
        overlapping = entry("prefetch", detached=True)
        place = contextvars.copy_context()
    app.advance(seconds=2)
    exchange.begin(None)
    place.run(call, "in another task")
    app.advance(seconds=1)
    overlapping.exit()
    app.advance(seconds=5)
    exchange.call.exit()


def test_calls_from_before_the_route_is_known_belong_to_the_request(app):
    early(app, ["db", "db"])

    assert rows(app, "seconds") == {
        ("/a", "", ""): 10,
        ("/a", "/a", "session"): 2,
        ("/a", "session", "db"): 2,
        ("/a", "/a", "prefetch"): 3,
        ("/a", "/a", "in another task"): 0,
    }
    assert (rows(app, "errors")["/a", "session", "db"], own(app)) == (2, {"/a": 5})


def test_a_flood_of_them_is_bounded_and_still_adds_up(app):
    early(app, map(str, range(1000)))

    counted = rows(app)
    assert (sum(counted.values()), len(counted)) == (2003, 260)


def test_a_request_that_never_became_a_call_lets_go_of_its_tasks(app):
    with Exchange(None, "GET").arrival():
        call("db")
        place = contextvars.copy_context()
        left = entry("left", detached=True)
    left.exit()
    job = place.run(entry, "job")
    place.run(call, "db")
    job.exit()

    assert rows(app) == {("", "job", "db"): 1}


def test_an_app_that_is_called_within_a_request_is_an_inner_call(app):
    with request("/outer"):
        early(app, ["db"])

    assert {key[0] for key in rows(app)} == {"/outer"}
