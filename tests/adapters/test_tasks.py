"""What all task adapters share. tests/servers/test_tasks.py has the real workers."""

import random
import time

import pytest

import forkmeter
from forkmeter._tasks import core


def delays(waited, times=200):
    given = []
    for _ in range(times):
        assert core.begin("jobs", "send", (), waited, lambda _, delay, total: given.append(delay)) is None
    return given


@pytest.mark.parametrize(
    ("waited", "longest"),
    [(None, 0.6), ("junk", 0.6), (float("nan"), 0.6), (-5, 0.6), (20, 10.6), (1e9, 30.1)],
)
def test_refused_tasks_spread_out_the_longer_they_have_waited(app, waited, longest):
    forkmeter.load_rules("flow", [{"resource": "send", "count": 0}])
    state, given = random.getstate(), delays(waited)

    assert 0.1 <= min(given) < longest / 2 < max(given) <= longest
    assert random.getstate() == state


@pytest.mark.parametrize(("open_for", "shortest"), [(10, 10), (3600, 30)])
def test_a_task_stays_away_while_a_breaker_is_open_but_looks_in_now_and_then(app, open_for, shortest):
    rule = {"resource": "send", "grade": 2, "count": 0, "timeWindow": open_for, "minRequestAmount": 1}
    forkmeter.load_rules("degrade", [rule])
    core.end(core.begin("jobs", "send", (), None, None), core.FAILURE)

    assert all(shortest <= delay <= shortest + 0.5 for delay in delays(None))


def test_a_task_that_cannot_be_put_back_waits_in_its_worker(app, monkeypatch, caplog):
    forkmeter.load_rules("flow", [{"resource": "send", "count": 1}])
    monkeypatch.setattr(time, "sleep", lambda seconds: app.advance(ms=seconds * 1000))

    def broker_is_down(*_):
        raise ConnectionError("no broker")

    for _ in range(3):
        core.end(core.begin("jobs", "send", (), None, broker_is_down), core.SUCCESS)

    assert (app.figures().calls, app.figures().blocked) == (3, 2)
    assert caplog.text.count("cannot put the refused task 'send' back") == 1


def test_a_refusal_further_in_fails_the_task_but_is_no_error(app):
    core.end_with(core.begin("jobs", "send", (), None, None), forkmeter.Blocked("flow", "smtp"))

    assert (app.figures().response_codes, app.figures().errors) == ({"FAILURE": 1}, 0)
