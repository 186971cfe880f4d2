"""The time for which workers have had a request in hand."""

import os
import resource
from types import SimpleNamespace

import forkmeter
from forkmeter._segment import files
from forkmeter._web.exchange import Exchange
from forkmeter_collector._busy import busy_seconds
from tests.support.calls import call, hold, release
from tests.support.metrics import scrape

MARGIN = 0.1


def busy(app):
    return round(scrape(app.name).total("busy_seconds_total"), 3)


def test_a_process_is_busy_while_it_has_any_request_and_running_ones_count(app, children):
    with forkmeter.entry("not a request"):
        app.advance(seconds=100)
    first, second = (forkmeter.entry("/a", inbound=True, detached=True) for _ in range(2))
    app.advance(seconds=2)
    first.exit()
    app.advance(seconds=1)
    assert busy(app) == 3 - MARGIN

    other = children.fork()
    other.run(lambda: hold("/a", inbound=True) and None)
    app.advance(seconds=1)
    second.exit()
    other.run(release)
    app.advance(seconds=100)
    assert busy(app) == 5


def stuck_worker(app, children, seconds):
    worker = children.fork()
    worker.run(lambda: hold("/a", inbound=True) and None)
    app.advance(seconds=seconds)
    return worker


def test_a_kill_makes_it_neither_fall_nor_go_on(app, children):
    worker = stuck_worker(app, children, 30)
    assert busy(app) == 30 - MARGIN
    worker.kill()
    app.advance(seconds=1)
    assert busy(app) == 30 - MARGIN

    children.fork().run(call, "its successor")
    app.advance(seconds=100)
    assert busy(app) == 31


def test_a_neighbour_ends_the_time_of_a_worker_that_is_not_replaced(app, children):
    call("takes the first lane")
    stuck_worker(app, children, 30).kill()
    call("notices")
    app.advance(seconds=100)

    assert busy(app) == 30


def test_it_starts_again_and_does_not_leap_when_a_death_is_noticed_late(app, children):
    for worker in [stuck_worker(app, children, 5) for _ in range(2)]:
        worker.kill()
    app.advance(seconds=86_400)
    with forkmeter.entry("/a", inbound=True):
        app.advance(seconds=2)

    assert busy(app) == 2


def test_a_request_counts_from_its_arrival_whether_or_not_it_becomes_a_call(app):
    exchanges = [Exchange(None, "GET") for _ in range(2)]
    with exchanges[0].arrival():
        app.advance(seconds=1)
    app.advance(seconds=100)
    with exchanges[1].arrival():
        app.advance(seconds=2)
        exchanges[1].begin(None)
    app.advance(seconds=4)
    exchanges[1].call.exit()
    app.advance(seconds=100)

    assert busy(app) == 7


def test_work_after_the_answer_is_not_busy_time(app):
    exchange = Exchange(None, "GET")
    with exchange.arrival():
        exchange.begin(None)
        app.advance(seconds=1)
        exchange.call.exit()
        app.advance(seconds=100)

    assert busy(app) == 1


def test_a_worker_that_sleeps_in_a_queue_is_busy(app, monkeypatch):
    forkmeter.load_rules("flow", [{"resource": "/a", "count": 4, "controlBehavior": 2}])
    monkeypatch.setattr("time.sleep", lambda _: app.advance(ms=50))
    call("/a", 2, inbound=True)
    monkeypatch.undo()
    app.advance(seconds=100)

    assert busy(app) == 0.25


def test_a_slow_exit_hook_is_not_counted_and_then_taken_back(app):
    seen = []

    class Slow:
        def exit(self, ended):
            app.advance(seconds=5)
            seen.append(busy(app))

    forkmeter.add_slot(Slow())
    with forkmeter.entry("/a", inbound=True):
        app.advance(seconds=1)

    assert [*seen, busy(app)] == [1, 1]


def test_it_does_not_fall_when_a_worker_was_stopped_just_before_it_noted_an_end():
    second = 10**6
    readings = [(10 * second, 0, [(-second, second, True)]), (11 * second, 0, [(second, 0, False)])]
    segment = SimpleNamespace(identity=object(), read_busy=iter(readings).__next__)

    assert [busy_seconds(segment) for _ in readings] == [9 - MARGIN] * 2


def test_it_does_not_leap_when_a_worker_that_lost_its_locks_was_taken_for_dead(app, children):
    def lose_locks_in_a_request():
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))  # so that it takes POSIX locks
        hold("/a", inbound=True)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        os.close(os.open(files.path_of(app.name), os.O_RDONLY))

    call("takes the first lane")
    worker = children.fork()
    worker.run(lose_locks_in_a_request)
    app.advance(seconds=3)
    call("notices")
    app.advance(seconds=1)
    worker.run(release)

    assert busy(app) == 3
