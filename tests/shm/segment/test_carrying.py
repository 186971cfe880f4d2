"""Totals outlast a deleted file, and counts that were kept privately join the rest."""

import os
import threading
from collections import Counter

import pytest

import forkmeter
from forkmeter import _native, prometheus
from forkmeter._rules import schema
from forkmeter._segment import carrying, files, private
from forkmeter_collector import _control
from forkmeter_collector._reader import take_snapshot
from tests.support.calls import admitted, call, hold, release
from tests.support.metrics import scrape, values
from tests.support.processes import eventually, run_python
from tests.support.room import troubles


def delete(app):
    os.unlink(files.path_of(app))


def look():
    """What a worker does twice a second."""
    _native.refresh()


def work():
    with (
        forkmeter.context("web", "mobile"),
        forkmeter.entry("/orders", request_code="GET", inbound=True) as entry,
    ):
        entry.add_traffic(received=5, sent=70)
        entry.response_code = "A_LONG_CODE"
        admitted("db.query", 2, fail=True)
    admitted("db.query", 1)
    admitted("shut")
    forkmeter.entry("dropped")
    prometheus.Counter("orders", "", ["key"], registry=None).labels("a").inc(3)
    prometheus.Histogram("size", "", registry=None).observe(-2)


def figures(app):
    kinds = (
        "calls_total",
        "errors_total",
        "blocked_total",
        "abandoned_total",
        "bytes_total",
        "_count",
        "_sum",
        "_bucket",
    )
    samples = (
        each for each in scrape(app).samples if each.name.endswith(kinds) or each.name == "orders_total"
    )
    return {(each.name, *each.labels.values()): each.value for each in samples}


def test_every_total_is_carried_once_however_many_workers_do_it_and_however_often(name, children):
    workers = [children.fork() for _ in range(3)]
    for worker in workers:
        worker.run(forkmeter.load_rules, "flow", [{"resource": "shut", "count": 0}])
        worker.run(work)
    before = figures(name)
    assert troubles(name) == set()

    for _ in range(3):
        delete(name)
        for worker in workers:
            worker.begin(look)
        for worker in workers:
            worker.result()
        assert (figures(name), troubles(name)) == (before, {"segment_replaced"})

    workers[0].run(work)
    assert (scrape(name).by("resource")["db.query"], values(name, "orders_total")) == (12, {("a",): 12})


def test_a_call_that_was_running_ends_in_the_new_totals(name, children):
    worker = children.fork()
    worker.run(call, "a", 5)
    worker.run(hold, "a")
    delete(name)
    worker.run(look)
    assert scrape(name).total("calls_total") == 5

    worker.run(release)
    worker.run(look)
    assert (scrape(name).total("calls_total"), scrape(name).total("abandoned_total")) == (6, 0)


def test_a_worker_that_slept_through_two_deletions_doubles_nothing(name, children):
    busy, asleep = children.fork(), children.fork()
    for worker in (busy, asleep):
        worker.run(call, "a", 5)
    for _ in range(2):
        delete(name)
        busy.run(look)
    asleep.run(look)

    assert scrape(name).total("calls_total") == 10


def test_a_worker_that_is_killed_while_it_carries_leaves_the_rest_to_the_next(name, children, monkeypatch):
    monkeypatch.setattr(carrying, "_LONGEST_FILLING", 10**8)
    for number in range(3000):
        call(f"resource {number}")
    victim = children.fork()
    victim.run(look)
    delete(name)
    victim.begin(look)
    eventually(
        lambda: (
            os.path.exists(files.path_of(name)) and len(files.map_for_reading(name).read(False).series) > 2
        )
    )
    victim.kill()

    eventually(lambda: look() or Counter(each.calls for each in take_snapshot(name).series)[(("", 1),)], 3000)
    assert {each.calls for each in take_snapshot(name).series} == {(), (("", 1),)}


def test_the_operators_choices_and_an_open_breaker_outlast_the_file(name):
    call("a")
    rules = {
        "flow": [{"resource": "shut", "count": 0}],
        "degrade": [{"resource": "fragile", "grade": 2, "count": 1, "timeWindow": 600}],
    }
    _control.set_rules(name, {kind: schema.parse(kind, each).rules for kind, each in rules.items()})
    _control.set_detailed_traffic_size(name, True)
    admitted("fragile", 5, fail=True)
    delete(name)
    look()

    assert (admitted("shut"), admitted("fragile"), _native.is_detailed()) == (0, 0, True)


def test_a_reset_carries_nothing_and_is_no_trouble(name):
    call("a", 5)
    _control.reset(name)
    call("a")

    assert (scrape(name).total("calls_total"), troubles(name)) == (1, set())


def test_a_damaged_segment_gives_no_totals_and_is_said_to_be_replaced(name):
    call("a", 5)
    with open(files.path_of(name), "r+b") as file:
        file.write(b"garbage!")
    look()
    call("a")

    assert (scrape(name).total("calls_total"), troubles(name)) == (1, {"segment_replaced"})


def test_private_counts_are_announced_and_join_the_others_once(name, children):
    os.mkfifo(files.path_of(name))
    workers = [children.fork() for _ in range(2)]
    for worker in workers:
        worker.run(work)
        worker.run(hold, "db.query")
    assert (private.is_announced(name), private.is_announced(f"{name}.other")) == (True, False)

    delete(name)
    for worker in workers:
        worker.run(look)
    assert (scrape(name).by("resource")["db.query"], private.is_announced(name)) == (6, False)

    for worker in workers:
        worker.run(release)
        worker.run(look)
    assert (scrape(name).by("resource")["db.query"], values(name, "orders_total")) == (8, {("a",): 6})


def test_with_no_memory_to_map_attaching_is_tried_only_twice_a_second(name):
    result = run_python("""
        import resource, psutil, time, forkmeter
        from forkmeter._segment import attach
        from tests.support.calls import call
        import logging
        tries, attach_with = [], attach._attach_with
        attach._attach_with = lambda *given: tries.append(1) or attach_with(*given)
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 30 * 2**20, -1))
        began = time.monotonic()
        call("a", 2000)
        print(0 < len(tries) <= 2 + 2 * (time.monotonic() - began), forkmeter._native.attached())
    """)

    assert (result.stdout, "cannot count even privately" in result.stderr) == ("True None\n", True)


def test_threads_that_find_a_segment_together_carry_private_counts_once(name, monkeypatch):
    os.mkfifo(files.path_of(name))
    for number in range(200):
        call(f"resource {number}")
    delete(name)
    together, create = threading.Barrier(4), files.create
    monkeypatch.setattr(files, "create", lambda *given: (together.wait(10), create(*given)))
    threads = [threading.Thread(target=look) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    look()

    assert scrape(name).total("calls_total") == 200


@pytest.mark.long
def test_a_segment_too_full_to_carry_with_every_label_keeps_its_total(name):
    for number in range(95_000):
        call(f"resource {number % 500}", origin=str(number // 500))
    delete(name)
    look()

    series = take_snapshot(name).series
    assert sum(count for each in series for _, count in each.calls) == 95_000
    assert sum(bool(each.calls) for each in series) > 60_000
    assert "series_overflow" in troubles(name)
