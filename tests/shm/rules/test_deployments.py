"""Rules from the code of programs that were started apart from each other."""

from contextlib import ExitStack

import pytest

from forkmeter._rules import schema
from forkmeter_collector import _control
from forkmeter_collector._reader import Reader
from tests.support.deployments import Deployment


@pytest.fixture
def start(app):
    with ExitStack() as stack:
        yield lambda **limits: stack.enter_context(Deployment(loading(**limits) if limits else ""))


def loading(**limits):
    return f"forkmeter.load_rules('flow', {[{'resource': name, 'count': n} for name, n in limits.items()]})"


def admits(deployment, resource):
    return deployment.run(f"answer = admitted({resource!r}, 20)")


def shown(app):
    return {rule["resource"]: rule["count"] for rule in Reader(app.name).rules()["flow"].rules}


def test_a_one_off_command_keeps_to_its_rules_and_production_to_its_own(app, start, capfd):
    production, one_off, without_rules = start(a=5, both=6), start(b=0, both=6), start()

    assert [admits(production, "a"), admits(production, "b"), admits(one_off, "b")] == [5, 20, 0]
    assert [admits(one_off, "both"), admits(production, "both")] == [6, 0]
    assert (admits(without_rules, "a"), shown(app)) == (0, {"a": 5, "both": 6})
    assert capfd.readouterr().err.count("has other flow rules") == 1
    one_off.kill()
    assert admits(production, "a") == 0


def test_a_workers_later_rules_bind_its_whole_deployment_and_no_other(app, start):
    one, other = start(a=1), start(a=1)
    other.in_a_worker(loading(b=2), stays=True)

    assert [admits(other, "b"), admits(one, "b"), admits(one, "a")] == [2, 20, 1]


def test_rules_that_a_redeploy_has_taken_over_stay_the_apps(app, start):
    old, new = start(a=1), start(a=1)
    old.kill()
    start(b=1)

    assert (shown(app), admits(new, "a"), admits(start(), "a")) == ({"a": 1}, 1, 0)


def test_the_operator_outranks_every_deployment(app, start):
    deployments = start(a=1), start(b=1)
    _control.set_rules(app.name, {"flow": schema.parse("flow", [{"resource": "c", "count": 0}]).rules})

    assert [(admits(each, "a"), admits(each, "c")) for each in deployments] == [(20, 0)] * 2
