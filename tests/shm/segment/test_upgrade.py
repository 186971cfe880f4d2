"""Real workers of the first release beside this one's."""

import os
import sys
from contextlib import ExitStack

import pytest

from forkmeter import _native, prometheus
from forkmeter._prometheus import asking
from forkmeter._rules import schema
from forkmeter._segment import files
from forkmeter_collector import _control
from tests.support import first_release
from tests.support.calls import admitted, call
from tests.support.metrics import client, scrape, values
from tests.support.processes import eventually


@pytest.fixture
def old_worker(name):
    def start(**variables):
        worker = first_release.Process(**variables)
        stack.callback(worker.kill)
        worker.run("import forkmeter\nfrom forkmeter import prometheus\nfrom tests.support.calls import *")
        return worker

    with ExitStack() as stack:
        yield start


def shut(resource):
    return {"flow": schema.parse("flow", [{"resource": resource, "count": 0}]).rules}


def test_both_count_and_the_old_totals_are_taken_over_when_the_last_old_worker_ends(
    name, old_worker, monkeypatch
):
    monkeypatch.setattr(asking, "is_a_test", lambda: False)
    old = old_worker()
    old.run("call('a', 10); hold('a'); prometheus.Counter('orders', '').inc(2)")
    call("a", 5)
    orders = prometheus.Counter("orders", "", registry=None)
    orders.inc()
    old.run("call('a')")

    def seen():
        metrics = scrape(name)
        kinds = ("calls_total", "call_duration_seconds_count", "in_flight", "abandoned_total", "workers")
        own = orders.collect()[0].samples[0].value
        return *map(metrics.total, kinds), values(name, "orders_total")[()], own

    assert seen() == (16, 16, 1, 0, 2, 3, 3)
    assert "-a(t:1 " in client(name).get("/tree").text
    old.kill()
    assert seen() == (16, 16, 0, 1, 1, 3, 3)
    _native.refresh()
    assert (seen(), os.path.exists(files.old_path_of(name))) == ((16, 16, 0, 1, 1, 3, 3), False)


def test_a_take_over_that_is_cut_short_counts_nothing_twice(name, old_worker, monkeypatch):
    old = old_worker()
    old.run("call('a', 10); prometheus.Counter('orders', '').inc(2)")
    old.kill()
    with monkeypatch.context() as patch:
        patch.setattr(_native, "discard", lambda *_: "in use")
        call("a")
    old_worker().run("call('a', 3)")

    assert (scrape(name).total("calls_total"), values(name, "orders_total")) == (14, {(): 2})


def test_the_operators_rules_bind_both_whenever_they_were_loaded(name, old_worker):
    old = old_worker()
    old.run("call('a')")
    _control.set_rules(name, shut("before"))
    assert (old.run("admitted('before')"), admitted("before")) == (0, 0)

    _control.set_rules(name, shut("during"))
    assert [old.run(f"admitted({each!r})") + admitted(each) for each in ("before", "during")] == [2, 0]

    old.kill()
    _native.refresh()
    rolled_back = old_worker()
    eventually(lambda: admitted("during") + rolled_back.run("admitted('during')"), 0)


def test_the_first_releases_commands_reach_the_new_workers(name, old_worker, tmp_path):
    old = old_worker()
    old.run("call('a')")
    call("a")
    (rules := tmp_path / "rules.json").write_text('{"flow": [{"resource": "a", "count": 0}]}')
    command = [sys.executable, "-m", "forkmeter_exporter", "rules", "load", str(rules)]
    old.run(
        "import subprocess; subprocess.run(command, check=True, capture_output=True).returncode",
        command=command,
    )

    eventually(lambda: admitted("a"), 0)


def test_the_switch_and_a_reset_reach_both(name, old_worker):
    old = old_worker()
    old.run("call('a')")
    call("a")
    for is_on, calls in ((False, 2), (True, 4)):
        _control.set_switch(name, is_on)
        old.run("call('a')")
        call("a")
        assert scrape(name).total("calls_total") == calls

    _control.reset(name)
    old.run("call('a')")
    call("a")
    assert scrape(name).total("calls_total") == 2


def test_the_running_workers_buckets_win(name, old_worker, caplog):
    old_worker(FORKMETER_BUCKETS="1,2").run("call('a')")
    call("a")

    assert scrape(name).by("le", "call_duration_seconds_bucket") == {"1.0": 2, "2.0": 2, "+Inf": 2}
    assert "keeps buckets=(1.0, 2.0)" in caplog.text
