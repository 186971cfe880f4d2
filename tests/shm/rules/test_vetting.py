"""What `load_rules` says of a rule, and that a warning's rate is the real one."""

import pytest

import forkmeter
from tests.support.calls import admitted

CLOSED = {"resource": "a", "count": 0}
QUOTA = {"name": "q", "resources": ["a"], "limit": "0/second"}


@pytest.mark.parametrize(
    ("kind", "rule", "meant"),
    [
        ("flow", CLOSED | {"limit_app": "crawler"}, "limitApp"),
        ("flow", CLOSED | {"limitApp": "default", "limitAp": "crawler"}, "limitApp"),
        ("flow", CLOSED | {"aaa": 1, "dryrun": True}, "dryRun"),
        ("flow", CLOSED | {"controlBehaviour": 2}, "controlBehavior"),
        ("param", CLOSED | {"paramIdx": 0, "burst": 5}, "burstCount"),
        ("system", {"qps": 0, "dry-run": True}, "dryRun"),
        ("quota", QUOTA | {"method": "POST"}, "methods"),
        ("quota", QUOTA | {"resource": "b"}, "resources"),
    ],
)
def test_a_misspelt_rule_stays_out_of_force_and_names_the_field(app, kind, rule, meant):
    notes = forkmeter.load_rules(kind, [rule])

    assert f"did you mean {meant!r}?" in notes[-1]
    assert admitted("a", inbound=True, args=[1]) == 1


def test_a_quota_takes_no_field_of_another_kind(app):
    [note] = forkmeter.load_rules("quota", [QUOTA | {"limitApp": "crawler"}])

    assert ("unknown field 'limitApp'" in note, admitted("a")) == (True, 1)


def test_a_field_of_the_apps_own_is_noted_and_its_rule_holds(app):
    notes = forkmeter.load_rules(
        "flow", [CLOSED | {"account": 7, "owner": "x", "gmtCreate": 1, "comment": ""}]
    )

    assert (len(notes), admitted("a")) == (2, 0)


@pytest.mark.parametrize(
    ("kind", "rule", "warning"),
    [
        ("flow", {"limitApp": "Default"}, "did you mean 'default'?"),
        ("flow", {"limitApp": "a,b"}, "no list"),
        ("authority", {"limitApp": "a, b"}, "' b' is not the origin 'b'"),
        ("param", {"paramIdx": 0, "limitApp": "crawler"}, "binds every caller"),
        ("degrade", {"grade": 1, "timeWindow": 1}, "never opens"),
        ("flow", {"count": 700, "controlBehavior": 3}, "admits 1000 calls a second"),
        ("flow", {"count": 2500, "controlBehavior": 3}, "no limit at all"),
        ("param", {"count": 2500, "controlBehavior": 2, "paramIdx": 0}, "no limit at all"),
        ("param", {"count": 0.5, "paramIdx": 0}, "refuses every call"),
        ("flow", {"count": 1.9}, "admits 1;"),
        *(("flow", {"count": count, "controlBehavior": 2}, "") for count in (0.1, 700, 2500)),
        ("flow", {"count": 0}, ""),
    ],
)
def test_a_warning_is_logged_and_is_no_fault(app, caplog, kind, rule, warning):
    counted = {} if kind == "authority" else {"count": 1}

    assert forkmeter.load_rules(kind, [{"resource": "unseen"} | counted | rule]) == []
    assert (warning in caplog.text, bool(caplog.text)) == (True, bool(warning))


@pytest.mark.parametrize("count", [0.5, 1, 2, 2.9, 3, 3.5, 5])
@pytest.mark.parametrize(("behaviour", "period"), [(0, 10), (1, 1), (1, 7), (1, 10)])
def test_just_the_rules_that_refuse_every_call_are_said_to(app, caplog, count, behaviour, period):
    rule = {"resource": "a", "count": count, "controlBehavior": behaviour, "warmUpPeriodSec": period}
    forkmeter.load_rules("flow", [rule])
    passed = 0
    for _ in range(30):
        passed += admitted("a", 5)
        app.advance(seconds=1)

    assert ("refuses every call" in caplog.text) == (not passed)
