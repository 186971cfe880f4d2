"""The burn-rate alerts and the deploy marks, on hours of made-up series, judged by promtool."""

import json

import pytest

from tests.support.monitoring import board, expression_of, promtool, written_to

FAST, SLOWLY, UNMEASURED = (
    "ForkmeterBudgetBurningFast",
    "ForkmeterBudgetBurningSlowly",
    "ForkmeterObjectiveUnmeasured",
)
HOURS = 8


@pytest.fixture
def files(tmp_path):
    return written_to(tmp_path)


def counter(name, app, each_minute, more="", inbound="true"):
    """`each_minute` is a number, or a function of the minute."""
    total, values = 0, []
    for minute in range(HOURS * 60 + 1):
        values.append(total)
        total += each_minute(minute) if callable(each_minute) else each_minute
    labels = f'application="{app}",resource="/a",inbound="{inbound}"{more}'
    return {"series": f"forkmeter_{name}{{{labels}}}", "values": " ".join(map(str, values))}


def failing(app, errors, calls=1000, **labels):
    return [counter("calls_total", app, calls, **labels), counter("errors_total", app, errors, **labels)]


def slow(app, **within):
    buckets = [
        counter("call_duration_seconds_bucket", app, calls, f',le="{bound}"')
        for bound, calls in within.items()
    ]
    return [counter("call_duration_seconds_count", app, 1000), *buckets]


def burning(name, minute, objective="availability", **times_by_app):
    severity = "critical" if name == FAST else "warning"
    alerts = [
        {
            "exp_labels": {"severity": severity, "application": app, "objective": objective},
            "exp_annotations": {"summary": f"{app} spends its {objective} budget {times:.1f} times too fast"},
        }
        for app, times in times_by_app.items()
    ]
    return {"alertname": name, "eval_time": f"{minute}m", "exp_alerts": alerts}


def check(files, series, alerts=(), expressions=()):
    test = {
        "interval": "1m",
        "input_series": series,
        "alert_rule_test": alerts,
        "promql_expr_test": expressions,
    }
    rules = ["forkmeter-objectives.yml", "forkmeter-burn.yml"]
    order = ["forkmeter-objectives", "forkmeter-burn"]
    cases = {"rule_files": rules, "group_eval_order": order, "evaluation_interval": "1m", "tests": [test]}
    (files / "prometheus/cases.yml").write_text(json.dumps(cases))
    promtool(files, "test", "rules", "cases.yml")


def edit(files, *replacements):
    path = files / "prometheus/forkmeter-objectives.yml"
    for old, new in replacements:
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))


def test_each_pace_of_failing_has_its_alert_and_a_few_failures_have_none(files):
    series = [
        *failing("fast", 20),
        *failing("steady", 7),
        *failing("slowly", 2),
        *failing("within", 0.9),
        *failing("inner", 500, inbound="false"),
        *failing("quiet", lambda minute: int(minute in (30, 95)), calls=0.1),
        counter("abandoned_total", "killed", 5),
    ]

    check(
        files,
        series,
        [
            burning(FAST, 100, fast=20, steady=7, killed=1000),
            burning(SLOWLY, 50),
            burning(SLOWLY, 100, fast=20, steady=7, slowly=2, killed=1000),
        ],
    )


def test_an_outage_alerts_in_minutes_and_ends_soon_after_it_and_a_blip_never_does(files):
    outage = failing("outage", lambda minute: 300 * (400 <= minute < 410))
    blip = failing("blip", lambda minute: 300 * (minute == 400))
    # The hour has 60 or 61 readings, by Prometheus's version, so the figure is not compared.
    firing = f'count by (application) (ALERTS{{alertname="{FAST}", alertstate="firing"}})'
    is_out = [{"labels": '{application="outage"}', "value": 1}]
    expected = {402: [], 409: is_out, 445: []}

    check(
        files,
        outage + blip,
        expressions=[
            {"expr": firing, "eval_time": f"{minute}m", "exp_samples": samples}
            for minute, samples in expected.items()
        ],
    )


def test_latency_is_measured_at_the_users_bound_or_said_not_to_be(files):
    series = slow("shop", **{"0.5": 700, "1.0": 800}) + slow("fine", **{"0.5": 995, "1.0": 1000})
    check(
        files, series, [burning(FAST, 30, "latency", shop=30), {"alertname": UNMEASURED, "eval_time": "30m"}]
    )

    edit(files, ("vector(0.5)", "vector(1)"), ("vector(0.99)", "vector(0.98)"))
    check(files, series, [burning(FAST, 30, "latency", shop=10)])

    edit(files, ("vector(1)", "vector(0.3)"))
    unmeasured = [
        {
            "exp_labels": {"severity": "warning", "application": app, "objective": "latency"},
            "exp_annotations": {
                "summary": f"The latency of {app} is not measured; see forkmeter-objectives.yml"
            },
        }
        for app in ("fine", "shop")
    ]
    check(files, series, [{"alertname": UNMEASURED, "eval_time": "30m", "exp_alerts": unmeasured}])


@pytest.mark.parametrize("which", [", resource: /a", ""])
def test_an_endpoint_or_an_app_can_be_exempt_from_one_objective(files, which):
    edit(files, ("# - record", "- record"), ("#   ", "  "), (", resource: /export", which))
    series = slow("shop", **{"0.5": 0}) + slow("other", **{"0.5": 0}) + failing("shop", 20)
    expected = burning(FAST, 30, "latency", other=100)
    expected["exp_alerts"] += burning(FAST, 30, shop=20)["exp_alerts"]

    check(files, series, [expected])


def test_a_deploy_and_its_rollback_are_each_marked_once_and_a_gap_is_not(files):
    [marks] = board(files)["annotations"]["list"]
    live = {
        ("shop", "a", "1"): "1x4 stale _x9 1x9",
        ("shop", "a", "2"): "_x4 1x10 stale",
        ("shop", "b", "2"): "_x7 1x7 stale",
        ("unscraped", "a", "1"): "1x4 stale _x3 1x15",
    }
    series = [
        {
            "series": f'forkmeter_app_info{{application="{app}",instance="{host}",version="{version}"}}',
            "values": values,
        }
        for (app, host, version), values in live.items()
    ]
    marked = {
        minute: [{"labels": f'{{application="shop",version="{version}"}}', "value": 1}]
        for minute, version in ((4, 2), (15, 1))
    }
    expression = expression_of(marks, __interval="1m")

    check(
        files,
        series,
        expressions=[
            {"expr": expression, "eval_time": f"{minute}m", "exp_samples": marked.get(minute, [])}
            for minute in range(20)
        ],
    )
