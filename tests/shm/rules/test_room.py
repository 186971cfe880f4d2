"""A limit holds, or says that it does not: over years of rules and callers, at any size, and with no room."""

import pytest

import forkmeter.testing
from forkmeter._rules import schema
from forkmeter_collector import _control
from tests.support.calls import admitted, call, hold, release
from tests.support.processes import run_python
from tests.support.room import mebibytes, troubles
from tests.support.tools import own_dev_shm

HOUR = 3600
ONCE_A_MINUTE = {"paramIdx": 0, "count": 1, "durationInSec": 60}


def churn(app):
    """Have a sweep run, by taking and dropping memory."""
    for _ in range(3):
        for number in range(1000):
            call(f"other {number}")
        app.advance(seconds=70)


def test_rules_that_are_gone_leave_room_for_new_ones():
    with forkmeter.testing.App(max_series=16) as app:
        for campaign in range(300):
            partners = [f"partner {campaign}.{number}" for number in range(30)]
            rules = [{"resource": "a", "limitApp": each, "count": 1} for each in partners]
            forkmeter.load_rules(
                "flow",
                [rule | {"controlBehavior": campaign % 2 * 2, "maxQueueingTimeMs": 1} for rule in rules],
            )
            assert {admitted("a", 3, origin=each) for each in partners} == {1}
            app.advance(seconds=100)

        assert troubles(app.name) <= {"series_overflow", "label_set_overflow"}
        assert mebibytes(app.name) < 2.5


def test_callers_that_have_left_leave_their_limits_to_new_ones():
    with forkmeter.testing.App(max_series=1000) as app:
        forkmeter.load_rules("flow", [{"resource": "/api", "limitApp": "other", "count": 2}])
        for wave in range(60):
            assert {admitted("/api", 3, origin=f"{wave}.{number}") for number in range(100)} == {2}
            app.advance(seconds=2 * HOUR)

        assert troubles(app.name) == set()


def test_callers_that_share_a_limit_for_lack_of_room_say_so_and_get_their_own_later():
    with forkmeter.testing.App(max_series=16) as app:
        forkmeter.load_rules("flow", [{"resource": "/api", "limitApp": "other", "count": 1}])
        assert sum(admitted("/api", origin=str(number)) for number in range(1000)) == 763
        assert "limits_pooled" in troubles(app.name)

        app.advance(seconds=62)
        assert sum(admitted("/api", origin=str(number)) for number in range(800, 1000)) == 200


@pytest.mark.parametrize(
    ("kind", "rule", "use"),
    [
        ("flow", {"grade": 0, "count": 1}, lambda: hold("a")),
        ("flow", {"count": 1 / 86_400, "controlBehavior": 2}, lambda: call("a")),
        ("param", {"paramIdx": 0, "grade": 0, "count": 1}, lambda: hold("a", args=["x"])),
        ("param", ONCE_A_MINUTE | {"durationInSec": 86_400}, lambda: call("a", args=["x"])),
        (
            "param",
            ONCE_A_MINUTE | {"durationInSec": 86_400, "controlBehavior": 2},
            lambda: call("a", args=["x"]),
        ),
        ("degrade", {"grade": 2, "count": 1, "timeWindow": 86_400}, lambda: admitted("a", 5, fail=True)),
    ],
    ids=["permits", "queue", "value's permits", "value's tokens", "value's queue", "breaker"],
)
def test_a_state_that_still_binds_outlasts_any_idle_time(app, kind, rule, use):
    forkmeter.load_rules(kind, [{"resource": "a"} | rule])
    use()
    app.advance(seconds=20 * HOUR)
    churn(app)
    assert admitted("a", args=["x"]) == 0

    release()
    app.advance(seconds=5 * HOUR)
    assert admitted("a", args=["x"]) == 1


def test_a_breaker_counts_a_call_that_outlasts_its_state(app):
    forkmeter.load_rules(
        "degrade", [{"resource": "a", "count": 1000, "minRequestAmount": 1, "timeWindow": 10}]
    )
    hold("a")
    app.advance(seconds=2 * HOUR)
    churn(app)
    release()

    assert admitted("a") == 0


def test_a_hot_parameter_takes_memory_by_its_values_and_not_by_its_resources(app):
    forkmeter.load_rules("param", [{"resource": "/api/.*", "regex": True} | ONCE_A_MINUTE])

    assert {admitted(f"/api/{number}", 2, args=["user"]) for number in range(300)} == {1}
    assert (troubles(app.name), mebibytes(app.name) < 2) == (set(), True)


def test_a_hundred_thousand_values_are_each_limited_and_then_make_way(app):
    forkmeter.load_rules("param", [{"resource": "a"} | ONCE_A_MINUTE])
    for wave in range(4):
        users = range(wave * 100_000, (wave + 1) * 100_000)
        assert [sum(admitted("a", args=[user]) for user in users) for _ in range(2)] == [100_000, 0]
        app.advance(seconds=65)

    assert troubles(app.name) == set()


def test_past_the_room_for_values_a_hot_one_is_still_limited_and_the_rest_is_said():
    with forkmeter.testing.App(max_series=16) as app:
        forkmeter.load_rules("param", [{"resource": "a"} | ONCE_A_MINUTE])
        for user in range(30_000):
            call("a", args=[user])

        assert (admitted("a", 5, args=["hot"]), troubles(app.name)) == (1, {"rule_not_enforced"})


def test_an_operators_rule_holds_in_a_segment_that_is_full(app):
    for number in range(100_000):
        call(f"resource {number}")
    assert "series_overflow" in troubles(app.name)
    rules = [{"resource": f"resource {number}", "count": 2} for number in range(10_000)]
    _control.set_rules(app.name, {"flow": schema.parse("flow", rules).rules})
    app.advance(seconds=2)

    assert {admitted(f"resource {number}", 3) for number in range(0, 10_000, 10)} == {2}


def test_with_dev_shm_full_a_limit_holds_or_is_said_not_to(name):
    result = run_python(
        """
        import os, forkmeter
        from tests.support.calls import admitted, call
        from tests.support.room import troubles
        app = os.environ["FORKMETER_APP"]
        for number in range(3000):
            call(f"resource {number}")
        hourly = {"count": 1 / 3600, "controlBehavior": 2}
        shut = {"resource": "shut", "count": 0}
        forkmeter.load_rules("flow", [shut, *({"resource": f"r{n}"} | hourly for n in range(3000))])
        print(admitted("r0", 3), "rule_not_enforced" in troubles(app))
        print({admitted(f"r{n}", 3) for n in range(1, 3000)}, "rule_not_enforced" in troubles(app))
        print(admitted("shut", 3))
    """,
        prefix=own_dev_shm("1m"),
    )

    assert (result.stdout, result.stderr) == ("1 False\n{1, 3} True\n0\n", "")


@pytest.mark.parametrize(
    ("kind", "rule"), [("flow", {}), ("system", {"qps": 10**12}), ("param", {"paramIdx": 0})], ids=str
)
def test_a_rate_of_a_trillion_holds(app, kind, rule):
    forkmeter.load_rules(kind, [rule if kind == "system" else {"resource": "a", "count": 10**12} | rule])

    assert admitted("a", 1500, count=10**9, inbound=True, args=["x"]) == 1000


def test_a_limit_of_200_000_calls_in_flight_holds(app):
    forkmeter.load_rules("flow", [{"resource": "a", "grade": 0, "count": 200_000}])

    assert sum(hold("a") for _ in range(200_010)) == app.figures().in_flight == 200_000
    release()
    assert (admitted("a"), troubles(app.name)) == (1, set())


@pytest.mark.parametrize("pause", [2**16, 2**32 // 1000])
def test_a_breaker_forgets_errors_however_long_ago_they_were(app, pause):
    forkmeter.load_rules("degrade", [{"resource": "a", "grade": 2, "count": 4, "timeWindow": 600}])
    admitted("a", 4, fail=True)
    app.advance(seconds=pause)

    assert admitted("a", 6, fail=True) == 5


def test_a_related_resource_that_has_gone_idle_still_counts_as_entered():
    with forkmeter.testing.App(max_series=100) as app:
        forkmeter.load_rules("flow", [{"resource": "a", "count": 0, "strategy": 1, "refResource": "b"}])
        call("b")
        for number in range(200):
            assert admitted("a") == 0
            call(f"other {number}")
            app.advance(seconds=600)

        assert app.figures("b").calls == 0


def test_a_hot_parameter_finds_room_in_a_segment_that_was_once_full(app):
    for number in range(100_000):
        call(f"resource {number}")
    for _ in range(3):
        app.advance(seconds=2400)
        for number in range(0, 100_000, 50):
            call(f"resource {number}")
    forkmeter.load_rules("param", [{"resource": "a", "paramIdx": 0, "grade": 0, "count": 1}])

    assert sum(hold("a", args=["x"]) for _ in range(10)) == 1
