"""Whose rules are in force, what a rule may say, and the kinds that the recorded scenarios lack."""

import asyncio
import pickle
import uuid

import pytest

import forkmeter
from forkmeter._calls.waiting import begin_async
from forkmeter._rules import machine, schema, store
from forkmeter._segment import files
from tests.support.calls import admitted, hold, release
from tests.support.processes import NOBODY, become, eventually
from tests.support.tools import need_root


def limit(count):
    return [{"resource": "a", "count": count}]


def declare(count):
    forkmeter.load_rules("flow", limit(count))


def override(app, rules):
    store.set_by_operator(
        files.map_for_control(app.name), "flow", rules and schema.parse("flow", rules).rules
    )


def limit_met(app):
    app.advance(seconds=1)
    return admitted("a", 50)


def test_the_newest_distinct_declaration_wins_while_its_process_lives(app, children):
    old, new, recycled = (children.fork() for _ in range(3))
    old.run(declare, 1)
    new.run(declare, 2)
    recycled.run(declare, 1)
    assert limit_met(app) == 2

    new.kill()
    assert limit_met(app) == 1
    old.kill()
    assert limit_met(app) == 1
    recycled.kill()
    assert limit_met(app) == 50


def test_a_process_that_changes_its_mind_outranks_the_rest(app, children):
    other = children.fork()
    other.run(declare, 1)
    declare(2)
    assert limit_met(app) == 2
    children.fork().run(declare, 3)
    declare(1)
    assert limit_met(app) == 1


def test_a_child_keeps_inherited_rules_alive_without_making_them_new(app, children):
    declare(1)
    child = children.fork()
    declare(2)
    assert child.run(admitted, "a", 50) == 2

    forkmeter._rules.worker.declarations.clear()
    forkmeter._native.detach()
    assert limit_met(app) == 1


def test_the_operators_rules_outlast_recycled_workers_until_they_are_cleared(app, children):
    declare(5)
    override(app, limit(1))
    children.fork().run(declare, 7)
    assert limit_met(app) == 1

    override(app, [])
    assert limit_met(app) == 50
    override(app, None)
    assert limit_met(app) == 7


def test_many_workers_that_declare_at_once_hold_one_document(app, children):
    children.run_together(12, declare, 5)

    assert sum(document.is_held for document in store.read(files.map_for_reading(app.name))) <= 2


def test_the_codes_rules_follow_the_app_into_a_new_segment(name):
    forkmeter.load_rules("flow", limit(0))
    files.remove(name)
    assert admitted("a") == 0

    forkmeter.configure(app=f"{name}.b")
    assert (admitted("a"), store.in_force(files.map_for_reading(name))) == (0, {})


def test_workers_that_dropped_root_can_declare(name, children):
    need_root()
    declare(5)
    worker = children.fork()
    worker.run(become, NOBODY)
    worker.run(declare, 0)
    assert admitted("a") == 0

    worker.kill()
    eventually(lambda: admitted("a"))


def test_an_unchanged_breaker_keeps_its_state_through_reloads_overrides_and_restarts(app, children):
    breaker = {"resource": "a", "grade": 2, "count": 0, "timeWindow": 60, "minRequestAmount": 1}
    worker, successor = children.fork(), children.fork()
    worker.run(forkmeter.load_rules, "degrade", [breaker | {"count": 9}, breaker])
    admitted("a", fail=True)
    worker.run(forkmeter.load_rules, "degrade", [breaker])
    assert admitted("a") == 0

    worker.kill()
    successor.run(forkmeter.load_rules, "degrade", [breaker])
    store.set_by_operator(
        files.map_for_control(app.name), "degrade", schema.parse("degrade", [breaker]).rules
    )
    assert admitted("a") == 0

    store.set_by_operator(files.map_for_control(app.name), "degrade", None)
    successor.run(forkmeter.load_rules, "degrade", [breaker | {"timeWindow": 61}])
    assert admitted("a") == 1


def test_a_call_that_began_before_a_breaker_is_judged_by_it(app):
    with forkmeter.entry("a") as call:
        forkmeter.load_rules(
            "degrade", [{"resource": "a", "grade": 1, "count": 0.5, "timeWindow": 1, "minRequestAmount": 1}]
        )
        call.fail()

    assert admitted("a") == 0


def test_any_change_to_the_flow_rules_cools_a_warm_one_and_an_equal_list_does_not(app):
    warm = {"resource": "a", "count": 20, "controlBehavior": 1, "warmUpPeriodSec": 2}
    forkmeter.load_rules("flow", [warm])
    assert [limit_met(app) for _ in range(6)][::5] == [6, 20]

    forkmeter.load_rules("flow", [warm])
    assert limit_met(app) == 20
    app.advance(seconds=1)
    forkmeter.load_rules("flow", [warm, {"resource": "b", "count": 1}])
    assert limit_met(app) == 6


def test_a_later_refusal_gives_back_what_earlier_rules_took(app):
    forkmeter.load_rules("system", [{"qps": 3, "maxThread": 0}])
    forkmeter.load_rules("flow", limit(0))

    assert (admitted("a", 10, inbound=True), admitted("b", 10, inbound=True)) == (0, 3)


def test_blocked_says_what_refused_and_when_to_retry_and_survives_pickling(app):
    forkmeter.load_rules("flow", limit(1))
    admitted("a")
    app.advance(ms=200)
    with pytest.raises(forkmeter.Blocked) as refusal:
        forkmeter.entry("a")

    blocked = pickle.loads(pickle.dumps(refusal.value))
    assert (blocked.kind, blocked.resource, blocked.rule["count"], blocked.retry_after) == (
        "flow",
        "a",
        1,
        0.8,
    )


def test_an_expression_must_match_the_whole_name_and_limits_each_resource_apart(app):
    forkmeter.load_rules("flow", [{"resource": "/api/.*", "regex": True, "count": 2}])

    assert [admitted(resource, 5) for resource in ("/api/a", "/api/b", "/v2/api/a")] == [2, 2, 5]


def test_hot_values_have_a_bucket_each_that_refills_only_after_the_duration(app):
    items = [{"object": "07", "classType": "int", "count": 5}, {"object": "banned", "count": 0}]
    rule = {
        "resource": "a",
        "paramIdx": -1,
        "count": 2,
        "burstCount": 1,
        "durationInSec": 2,
        "paramFlowItemList": items,
    }
    forkmeter.load_rules("param", [rule])
    user = uuid.uuid4()

    def passes(*args):
        return admitted("a", 10, args=args)

    assert [passes("x", value) for value in ("b", user, str(user), 7, "banned", None)] == [3, 3, 0, 6, 0, 10]
    assert (passes(), passes(["c", "b"]), passes({"d", "e"})) == (10, 0, 3)
    app.advance(ms=2000)
    assert passes("b") == 0
    app.advance(ms=1)
    assert passes("b") == 2


def test_a_hot_value_stays_limited_through_a_flood_of_others(app):
    forkmeter.load_rules("param", [{"resource": "a", "paramIdx": 0, "count": 1}])

    @forkmeter.metered("a")
    def look_up(key):
        return key

    look_up("hot")
    for number in range(20_000):
        look_up(number)
        if number % 100 == 0:
            app.advance(ms=1)
            assert admitted("a", args=["hot"]) == 0


def test_hot_values_can_be_paced_and_limited_in_flight(app):
    paced = {"resource": "paced", "paramIdx": 0, "count": 10, "controlBehavior": 2, "maxQueueingTimeMs": 100}
    forkmeter.load_rules("param", [paced, {"resource": "pool", "paramIdx": 0, "count": 1, "grade": 0}])

    assert [admitted("paced", 3, args=[key]) for key in "xy"] == [1, 1]  # a wait must be below the longest
    assert [hold("pool", args=[key]) for key in "xyx"] == [True, True, False]
    release()
    app.advance(ms=100)
    assert (admitted("paced", 3, args=["x"]), hold("pool", args=["x"])) == (1, True)


def test_an_argument_that_cannot_be_printed_is_not_limited(app):
    class Mute:
        def __str__(self):
            raise KeyError

    forkmeter.load_rules("param", [{"resource": "a", "paramIdx": 0, "count": 0}])
    assert admitted("a", args=[Mute()]) == 1


def test_cpu_and_load_rules_follow_the_machine(app, monkeypatch):
    def machine_is(**figures):
        monkeypatch.setattr(machine, "sample", lambda: machine.Sample(**figures))

    forkmeter.load_rules("system", [{"highestCpuUsage": 0.8}, {"highestSystemLoad": 4}])
    machine_is(cpu=0.9)
    assert (admitted("a", inbound=True), admitted("a")) == (0, 1)

    machine_is(load=9)
    for _ in range(20):  # 40 calls a second that take 100 ms each make room for four, and one more
        hold("a", inbound=True)
        app.advance(ms=100)
        release()
    with forkmeter.entry("a", inbound=True, count=20 - 5):
        app.advance(ms=100)
    assert sum(hold("a", inbound=True) for _ in range(10)) == 4
    machine_is(load=3)
    assert hold("a", inbound=True)


def test_the_real_machines_cpu_is_seen(app):
    forkmeter.load_rules("system", [{"highestCpuUsage": 0.0001}])

    eventually(lambda: admitted("a", 10_000, inbound=True), 0)


@pytest.mark.parametrize(
    ("kind", "rule", "reason"),
    [
        ("flow", {"resource": " ", "count": 1}, "needs a resource"),
        ("flow", {"resource": "b", "count": -1}, "count of 0 or more"),
        ("flow", {"resource": "b", "cuont": 1}, "unknown field 'cuont'"),
        ("flow", {"resource": "b", "count": 1, "strategy": 1}, "needs a refResource"),
        ("flow", {"resource": "(", "count": 1, "regex": True}, "not a regular expression"),
        ("degrade", {"resource": "b", "count": 2, "grade": 1, "timeWindow": 1}, "ratio must be from 0 to 1"),
        ("authority", {"resource": "b"}, "needs origins"),
        ("param", {"resource": "b", "count": 1}, "needs a paramIdx"),
        ("system", {"highestCpuUsage": 80}, "at most 1"),
    ],
)
def test_an_invalid_rule_is_dropped_with_its_reason(app, caplog, kind, rule, reason):
    notes = forkmeter.load_rules(kind, [rule])

    assert (reason in notes[0], reason in caplog.text, "is dropped" in notes[-1]) == (True, True, True)
    assert admitted("b", 3, origin="o", inbound=True, args=[1]) == 3


@pytest.mark.parametrize(
    ("kind", "rules", "message"),
    [
        ("flows", [], "no kind of rule 'flows'"),
        ("flow", {"resource": "a"}, "must be a list"),
        ("flow", [*limit(9), "b"], "flow rule 2 must be an object"),
        ("flow", limit("ten"), "flow rule 1: count must be a number, not 'ten'"),
        ("flow", limit(float("nan")), "count must be a number"),
        (
            "flow",
            [limit(9)[0] | {"clusterMode": True, "grade": 0}],
            "clusterMode is only for a rate that refuses",
        ),
        ("flow", limit(9) * 10_001, "there can be 10000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_rules_are_refused_whole_and_the_old_ones_stay(app, kind, rules, message):
    declare(1)
    with pytest.raises(ValueError, match=message):
        forkmeter.load_rules(kind, rules)

    assert limit_met(app) == 1


def test_ten_thousand_rules_load(app):
    forkmeter.load_rules(
        "flow", [{"resource": f"/route/{number}", "count": number} for number in range(10_000)]
    )

    assert admitted("/route/7", 10) == 7


def test_loading_rules_in_the_unnamed_app_warns(monkeypatch, caplog):
    monkeypatch.setattr(
        forkmeter._native, "refresh", lambda: None
    )  # leaves the host's real default app alone
    declare(1)

    assert "set FORKMETER_APP" in caplog.text


def test_workers_that_reload_the_same_rules_one_by_one_share_a_document(app, children):
    for worker in [children.fork() for _ in range(10)]:
        worker.run(declare, 1)
        worker.run(declare, 2)

    assert sum(document.is_held for document in store.read(files.map_for_reading(app.name))) == 1


def test_an_exit_just_after_a_change_of_rules_counts_once_towards_the_average(app):
    forkmeter.load_rules("system", [{"avgRt": 60}])
    admitted("a", inbound=True)
    with forkmeter.entry("a", inbound=True):
        app.advance(ms=100)
        declare(9)

    assert admitted("a", inbound=True) == 1


def test_a_call_that_queues_through_a_change_wakes_under_the_new_rules(app):
    forkmeter.load_rules("flow", [{"resource": "a", "count": 10, "controlBehavior": 2}])

    async def main():
        waiting = [asyncio.create_task(begin_async("a", detached=True)) for _ in range(3)]
        await asyncio.sleep(0)
        forkmeter.load_rules("flow", [{"resource": "a", "count": 4}])
        assert admitted("a") == 1
        app.advance(ms=200)
        await asyncio.gather(*waiting)

    asyncio.run(main())
    assert admitted("a") == 0


def test_four_thousand_hot_values_are_all_remembered(app):
    forkmeter.load_rules("param", [{"resource": "a", "paramIdx": 0, "count": 1}])

    assert sum(admitted("a", args=[number % 4000]) for number in range(12_000)) == 4000


def test_a_values_calls_in_flight_count_against_a_lowered_limit_and_not_against_themselves(app):
    rule = {"resource": "a", "paramIdx": 0, "grade": 0}
    forkmeter.load_rules("param", [rule | {"count": 5}])
    first = forkmeter.entry("a", args=["x"], detached=True)
    assert [hold("a", args=["x"]) for _ in range(2)] == [True, True]
    first.exit()
    forkmeter.load_rules("param", [rule | {"count": 1}])

    assert (admitted("a", args=["x"]), admitted("a", args=[["y", "y"]])) == (0, 1)
