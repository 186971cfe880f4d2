"""The time for which workers have had a request in hand."""

import forkmeter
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
