"""A dry run refuses nothing and counts what it would have, and every rule counts its refusals."""

import pytest

import forkmeter.testing
from forkmeter import quota
from forkmeter._rules import store
from forkmeter._rules.schema import parse
from tests.support.calls import admitted, hold
from tests.support.metrics import scrape

RULES = [
    ("flow", {"resource": "a", "count": 3}, "a", 7),
    ("flow", {"resource": "a", "count": 3, "name": "shop"}, "shop", 7),
    ("flow", {"resource": "a", "count": 3, "limitApp": "other"}, "a from other", 7),
    ("flow", {"resource": "a", "count": 3, "grade": 0}, "a", 7),
    ("flow", {"resource": "a", "count": 9, "controlBehavior": 1}, "a", 7),
    ("flow", {"resource": "a", "count": 1, "controlBehavior": 2}, "a", 9),
    ("flow", {"resource": "a", "count": 3, "clusterMode": True}, "a", 7),
    ("param", {"resource": "a", "count": 3, "paramIdx": 0}, "a", 7),
    ("param", {"resource": "a", "count": 3, "paramIdx": 0, "grade": 0}, "a", 7),
    ("param", {"resource": "a", "count": 3, "paramIdx": 0, "clusterMode": True}, "a", 7),
    ("authority", {"resource": "a", "limitApp": "ios", "strategy": 1}, "a", 10),
    ("system", {"qps": 3}, "qps", 7),
    ("quota", {"name": "api", "resources": ["a"], "limit": "3/hour"}, "api", 7),
]


def refusals(app):
    samples = scrape(app.name).matching("rule_refusals_total")
    return {
        (each.labels["kind"], each.labels["rule"], each.labels["dry_run"]): each.value for each in samples
    }


@pytest.mark.parametrize("is_dry", [False, True])
@pytest.mark.parametrize(("kind", "rule", "name", "refused"), RULES, ids=str)
def test_a_dry_run_counts_what_the_rule_in_force_refuses(app, kind, rule, name, refused, is_dry):
    assert forkmeter.load_rules(kind, [rule | {"dryRun": is_dry}]) == []
    labels = kind, name, str(is_dry).lower()
    assert refusals(app) == {labels: 0}

    passed = sum(hold("a", origin="ios", args=[7], inbound=True) for _ in range(10))

    assert (passed, app.figures().blocked) == ((10, 0) if is_dry else (10 - refused, refused))
    assert refusals(app) == {labels: refused}


def test_a_dry_breaker_counts_but_does_not_show_as_open(app):
    breaker = {"resource": "a", "grade": 2, "count": 2, "timeWindow": 10, "minRequestAmount": 1}
    forkmeter.load_rules("degrade", [breaker | {"dryRun": True}])

    assert admitted("a", 10, fail=True) == 10
    assert refusals(app) == {("degrade", "a", "true"): 7}
    assert scrape(app.name).matching("breaker_state") == []


def test_a_dry_run_that_queues_never_waits(app):
    forkmeter.load_rules("flow", [{"resource": "a", "count": 10, "controlBehavior": 2, "dryRun": True}])

    assert admitted("a", 10) == 10  # on the manual clock, a wait would never end
    assert refusals(app) == {("flow", "a", "true"): 4}


@pytest.mark.parametrize(
    ("kind", "in_force", "tried", "passed"),
    [
        ("flow", {"resource": "a", "count": 5}, {"resource": "a", "count": 2}, 5),
        (
            "flow",
            {"resource": "a", "count": 5, "limitApp": "other"},
            {"resource": "a", "count": 9, "limitApp": "ios"},
            5,
        ),
        ("flow", {"resource": "a", "count": 5, "grade": 0}, {"resource": "a", "count": 2, "grade": 0}, 5),
        ("authority", {"resource": "a", "limitApp": "web"}, {"resource": "a", "limitApp": "ios"}, 0),
        ("system", {"qps": 5}, {"qps": 2}, 5),
    ],
    ids=str,
)
def test_a_dry_run_changes_nothing_for_the_rule_beside_it(app, kind, in_force, tried, passed):
    assert forkmeter.load_rules(kind, [tried | {"dryRun": True}, in_force]) == []

    assert sum(hold("a", origin="ios", inbound=True) for _ in range(10)) == passed


def test_workers_of_the_first_release_are_given_no_dry_run_and_no_cluster_mode():
    given = [
        {"resource": "a", "count": 0, "dryRun": True},
        {"resource": "b", "count": 1, "clusterMode": True},
    ]
    content = store.identify(store.Content("flow", store.OPERATOR, 1, parse("flow", given).rules), None)

    theirs = store._for_the_first_release(content)

    assert [(rule["resource"], rule["clusterMode"]) for rule in theirs.rules] == [("b", False)]
    assert theirs.identities == content.identities[1:]


def test_a_dry_quota_takes_neither_the_budget_nor_the_room_of_one_in_force():
    with forkmeter.testing.App(max_keys=100):
        forkmeter.load_rules(
            "quota", [{"name": "login", "resources": "a", "limit": "1/hour", "dryRun": True}]
        )
        view = quota.limit("1/hour", name="login", key=None)(lambda: "welcome")
        assert sum(admitted("a", key=key) for key in (None, *range(45), *range(1000, 1010))) == 56

        assert view() == "welcome"
        with pytest.raises(forkmeter.Blocked):
            view()


def test_any_number_of_dry_runs_leaves_the_rules_in_force(app):
    rules = [{"name": str(each), "resources": "a", "limit": "1/hour", "dryRun": True} for each in range(300)]
    forkmeter.load_rules("quota", rules)
    forkmeter.load_rules("flow", [{"resource": "a", "count": 0}])

    assert admitted("a") == 0
