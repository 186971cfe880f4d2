"""Programs that were started apart from each other, under one app's name."""

import math
from contextlib import ExitStack

import pytest

from tests.support.deployments import Deployment
from tests.support.metrics import served, values
from tests.support.processes import eventually


@pytest.fixture
def start(name):
    with ExitStack() as stack:
        yield lambda code="": stack.enter_context(Deployment(code))


@pytest.mark.parametrize(("mode", "together"), [("max", 500), ("min", 50), ("sum", 550), ("mostrecent", 50)])
def test_a_gauge_outlasts_its_worker_but_not_its_deployment(name, start, mode, together):
    gauge = f"gauge = Gauge('g', '', ['key'], multiprocess_mode='{mode}')"
    old = start(gauge)
    old.in_a_worker("gauge.labels('both').set(500); gauge.labels('old').set(1)")
    new = start(gauge)
    new.in_a_worker("gauge.labels('both').set(50)")
    assert values(name, "g") == {("both",): together, ("old",): 1}

    old.kill()
    assert values(name, "g") == {("both",): 50}
    new.kill()
    assert values(name, "g") == {("both",): 50}


def test_a_gauge_that_the_next_server_no_longer_has_ends_but_a_one_off_command_ends_none(name, start):
    old = start("Gauge('g', '', multiprocess_mode='max').set(5)")
    old.kill()
    start("Counter('c', '').inc()").kill()
    assert values(name, "g") == {(): 5}

    start().in_a_worker("Counter('c', '').inc()")
    assert (values(name, "g"), values(name, "c_total")) == ({}, {(): 2})


def test_an_upgrade_that_is_called_off_leaves_no_gauge_but_a_job_does(name, start):
    gauge = "gauge = Gauge('g', '', multiprocess_mode='max')"
    start(gauge).in_a_worker("gauge.set(5)", stays=True)
    upgrade = start(gauge)
    upgrade.in_a_worker("gauge.set(500)")
    assert values(name, "g") == {(): 500}
    upgrade.kill()
    assert values(name, "g") == {(): 5}

    start(gauge + "; gauge.set(7)").kill()
    assert values(name, "g") == {(): 7}


def test_a_command_that_only_imports_a_servers_gauges_leaves_no_zero(name, start):
    gauges = "made = Gauge('least', '', multiprocess_mode='min'), Gauge('each', '')"
    start().in_a_worker(gauges + "; made[0].set(5); made[1].set(5)", stays=True)
    start(gauges).kill()

    assert (values(name, "least"), list(values(name, "each").values())) == ({(): 5}, [5])


@pytest.mark.parametrize("mode", ["sum", "max", "min"])
def test_a_dead_workers_nan_does_not_stick(name, start, mode):
    server = start(f"make = lambda: Gauge('g', '', multiprocess_mode='{mode}')")
    server.in_a_worker("make().set(float('nan'))")
    server.in_a_worker("make().set(3)")

    assert values(name, "g") == {(): 3}


def test_a_sum_that_met_nan_starts_again_with_the_next_worker(name, start):
    server = start()
    server.in_a_worker("Summary('s', '').observe(float('nan'))")
    assert math.isnan(values(name, "s_sum")[()])

    server.in_a_worker("Summary('s', '').observe(2)")
    assert (values(name, "s_sum"), values(name, "s_count")) == ({(): 2}, {(): 2})


def test_infos_and_enums_start_afresh_after_a_full_redeploy(name, start):
    metrics = "build, phase = Info('build', '', ['version']), Enum('phase', '', states=['up', 'down'])"
    old = start(metrics + "; build.labels('1').info({}); phase.state('down')")
    start(metrics).kill()
    assert (values(name, "build_info"), values(name, "phase")["down",]) == ({("1",): 1}, 1)

    old.kill()
    start(metrics + "; build.labels('2').info({})")
    assert (values(name, "build_info"), values(name, "phase")["down",]) == ({("2",): 1}, 0)


def bounds(name):
    return [each.labels["le"] for each in served(name) if each.name == "h_bucket"][:-1]


def test_other_buckets_are_served_only_once_the_running_deployment_has_ended(name, start):
    production = start("Histogram('h', '', buckets=[1]).observe(1)")
    one_off = start("Histogram('h', '', buckets=[2]).observe(1)")
    assert bounds(name) == ["1.0"]
    one_off.kill()
    assert bounds(name) == ["1.0"]

    start("Histogram('h', '', buckets=[3])")
    production.kill()
    assert bounds(name) == ["3.0"]


def test_a_server_comes_before_an_older_shell(name, start):
    start("Histogram('h', '', buckets=[1]).observe(1)")
    start("h = Histogram('h', '', buckets=[2])").in_a_worker("h.observe(1)", stays=True)

    assert bounds(name) == ["2.0"]


def test_a_server_is_not_forgotten_between_an_older_shell_and_a_later_job(name, start):
    usual = "h = Histogram('h', '', buckets=[1]); h.observe(1)"
    shell = start(usual)
    start().in_a_worker(usual, stays=True)
    start(usual).kill()
    shell.kill()
    start("Histogram('h', '', buckets=[2]).observe(1)")

    assert bounds(name) == ["1.0"]


def test_a_deployment_that_a_job_overtook_during_a_redeploy_is_known_again_by_its_use(name, start):
    usual = "h = Histogram('h', '', buckets=[1]); h.observe(1)"
    old, new = start(usual), start(usual)
    start(usual).kill()
    old.kill()
    start("Histogram('h', '', buckets=[2]).observe(1)")

    eventually(lambda: new.run("h.observe(1)") or bounds(name) == ["1.0"])
