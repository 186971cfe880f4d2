"""What is in flight now."""

import json
import socket
from contextlib import ExitStack

import pytest

import forkmeter
import forkmeter.testing
from tests.support.calls import call, hold, release
from tests.support.metrics import client, scrape
from tests.support.processes import eventually
from tests.support.servers import cli


def running(app):
    workers = client(app.name).get("/workers?format=json").json
    return {
        each["pid"]: [(call["resource"], call["age_seconds"]) for call in each["calls"]] for each in workers
    }


def oldest(app):
    return scrape(app.name).by("resource", "oldest_call_age_seconds")


def test_each_workers_calls_show_with_their_ages_until_they_end(app, children):
    first, second, idle = (children.fork() for _ in range(3))
    first.run(hold, "a")
    app.advance(seconds=5)
    first.run(hold, "b")
    second.run(lambda: hold("a", origin="other"))
    idle.run(call, "c")
    app.advance(ms=1500)

    assert running(app) == {first.pid: [("a", 6.5), ("b", 1.5)], second.pid: [("a", 1.5)], idle.pid: []}
    assert oldest(app) == {"a": 6.5, "b": 1.5, "c": 0}
    first.run(release)
    assert (running(app)[first.pid], oldest(app)) == ([], {"a": 1.5, "b": 0, "c": 0})


def test_a_dead_workers_calls_do_not_pass_to_its_successor(app, children):
    worker = children.fork()
    worker.run(lambda: [hold("a") for _ in range(3)])
    app.advance(seconds=9)
    worker.kill()
    assert (running(app), oldest(app)) == ({}, {"a": 0})

    successor = children.fork()
    successor.run(call, "b")
    assert running(app) == {successor.pid: []}


def test_a_child_that_ends_an_inherited_call_leaves_the_parents_listed(app, children):
    hold("a")
    child = children.fork()
    child.run(release)
    child.run(call, "b")

    assert sorted(running(app).values()) == [[], [("a", 0)]]


def test_calls_beyond_the_list_are_counted_and_its_places_are_used_again(app):
    for _ in range(2):
        for _ in range(600):
            hold("a")
        assert "(88 more)" in cli("workers", "--app", app.name).stdout
        release()
    forkmeter.entry("dropped")
    forkmeter.load_rules("flow", [{"resource": "refused", "count": 0}])
    assert not hold("refused")

    assert list(running(app).values()) == [[]]


def test_workers_beyond_max_workers_are_listed_too(children):
    with forkmeter.testing.App(max_workers=1) as app, children:
        for _ in range(3):
            children.fork().run(hold, "a")

        assert (list(running(app).values()), app.figures().in_flight) == ([[("a", 0)]] * 3, 3)


def test_it_all_works_while_every_gunicorn_worker_hangs(name, servers):
    shop = servers.gunicorn("forkmeter_exporter._demo.shop:app", "--workers=2")
    collector = servers.collector()
    with ExitStack() as stack:
        for _ in range(2):
            caller = stack.enter_context(socket.create_connection((shop.host, shop.port)))
            caller.sendall(b"GET /reports/yearly HTTP/1.0\r\nX-Caller: \xc2\x9b2Jbooks\r\n\r\n")

        eventually(lambda: collector.scrape().total("in_flight", resource="db.lock"), 2)
        eventually(lambda: collector.scrape().total("oldest_call_age_seconds", resource="db.lock") > 0)
        for table in (collector.get("/workers"), cli("workers").stdout):
            assert (table.count("db.lock"), table.count("books"), "\x9b" in table) == (2, 4, False)
        pids = {each["pid"] for each in json.loads(cli("workers", "--json").stdout)}
        assert pids == {worker.pid for worker in shop.workers()}


@pytest.mark.parametrize(
    "command", ["tree", "traffic", "workers", "top --interval=0.1", "config show", "rules show", "doctor"]
)
def test_every_reading_command_gives_json(app, servers, command):
    call("a", request_code=1)
    where = [f"--listen=127.0.0.1:{servers.collector('--app', app.name).port}"] if command == "doctor" else []

    assert json.loads(cli(*command.split(), *where, "--app", app.name, "--json").stdout)
