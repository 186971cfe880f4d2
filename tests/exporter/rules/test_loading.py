"""A fault changes nothing, a warning stops nothing, and rules survive Sentinel's dashboard."""

import json

import pytest
from werkzeug.test import Client

import forkmeter
from forkmeter_collector._apps import Apps
from forkmeter_collector._reader import Reader
from forkmeter_exporter._http.access import Access
from forkmeter_exporter._http.web import Web
from forkmeter_exporter._reports.doctor import examine_app
from forkmeter_exporter._rules.watcher import Watcher
from tests.support.calls import admitted, call
from tests.support.processes import eventually
from tests.support.servers import cli

A, B = ({"resource": name, "count": 0} for name in "ab")
SLIP = {"resource": "c", "count": 0, "limit_app": "crawler"}


def open_resources():
    return "".join(name for name in "abc" if admitted(name))


@pytest.fixture
def write(tmp_path):
    def write(**by_kind):
        (tmp_path / "new").write_text(json.dumps(by_kind))
        return (tmp_path / "new").replace(tmp_path / "rules.json")

    return write


@pytest.fixture
def web(app):
    return Client(Web(Apps([app.name]), Access(write_token="s3cret")))


def post(web, kind, rules):
    data = {"type": kind, "data": json.dumps(rules)}
    return web.post("/setRules", data=data, headers={"Authorization": "Bearer s3cret"})


@pytest.mark.parametrize(
    "rest",
    [
        {"flow": [B, SLIP]},
        {"flow": [B, A | {"count": -1}]},
        {"flow": [B | {"owner": "x"}]},
        {"flow": [B], "quota": [{"name": "q", "resources": ["c"], "limit": "1/day", "dryrun": True}]},
    ],
)
def test_a_load_that_exits_with_1_changes_nothing(app, write, rest):
    forkmeter.load_rules("flow", [A])

    assert (cli("rules", "load", write(**rest), "--app", app.name).returncode, open_resources()) == (1, "bc")


def test_a_slip_over_http_changes_nothing(web):
    forkmeter.load_rules("flow", [A])
    response = post(web, "flow", [B, SLIP])

    assert (response.status_code, "'limitApp'" in response.text, open_resources()) == (400, True, "bc")


def test_a_slip_in_a_watched_file_changes_nothing_even_at_a_restart(app, write, caplog):
    watcher = Watcher(write(flow=[A]), [app.name])
    watcher.look()
    path = write(flow=[B, SLIP])
    eventually(lambda: watcher.look() or "'limitApp'" in caplog.text)
    assert open_resources() == "bc"

    Watcher(path, [app.name]).look()
    assert open_resources() == "bc"


def test_a_new_segment_gets_the_sound_rules_of_a_faulty_file(app, write):
    Watcher(write(flow=[B, SLIP]), [app.name]).look()

    assert open_resources() == "ac"


@pytest.mark.parametrize("command", ["load", "check"])
def test_rules_that_bind_nobody_are_warned_of_with_the_nearest_name(app, write, command):
    call("/search")
    with forkmeter.context("web"):
        call("/users/<id>", inbound=True)
    path = write(
        flow=[{"resource": "/serach", "count": 1}, {"resource": "/s.*", "regex": True, "count": 1}],
        param=[{"resource": name, "paramIdx": 0, "count": 1} for name in ("/users/<id>", "/search")],
        quota=[{"name": "q", "resources": ["/users/*", "/user/*"], "limit": "1/day"}],
    )
    result = cli("rules", command, path, "--app", app.name)

    flow, param, quota = result.stderr.splitlines()
    assert (result.returncode, flow.endswith("the nearest is '/search'")) == (0, True)
    assert "'/users/<id>': a route passes no arguments" in param
    assert "the quota 'q': '/user/*' matches no resource" in quota


def test_nothing_is_said_of_resources_before_the_first_call(web):
    assert "Forkmeter-Note" not in post(web, "flow", [A]).headers
    call("b")
    assert "'a' matches no resource" in post(web, "flow", [A]).headers["Forkmeter-Note"]


def test_the_doctor_tells_a_slip_from_a_resource_that_is_yet_to_be_called(app):
    forkmeter.load_rules("flow", [{"resource": name, "count": 9} for name in ("/serach", "/rare", "/api/*")])
    call("/search")
    findings = [each for each in examine_app(app.name)[1] if "matches no resource" in each.fact]

    assert [bool(each.cure) for each in findings] == [True, False, True]


def as_the_dashboard_keeps(web, kind):
    rules = web.get(f"/getRules?type={kind}").json
    assert not any(isinstance(rule.get("id"), str) for rule in rules)
    kept = [{name: rule[name] for name in rule.keys() - {"name", "dryRun"}} for rule in reversed(rules)]
    if kind in ("authority", "param"):
        return kept
    return [{name: rule[name] for name in rule.keys() - {"id"}} | {"regex": False} for rule in kept]


def in_force(app, kind):
    return list(reversed(Reader(app.name).rules()[kind].rules))


@pytest.mark.parametrize(
    ("kind", "first", "second", "field", "value"),
    [
        ("flow", {"count": 1}, {"count": 2}, "count", 3),
        ("degrade", {"count": 1, "timeWindow": 1}, {"count": 2, "timeWindow": 1}, "timeWindow", 3),
        ("param", {"count": 1, "paramIdx": 0}, {"count": 1, "paramIdx": 1}, "count", 3),
        ("authority", {"limitApp": "x"}, {"limitApp": "y"}, "strategy", 1),
        ("system", {"qps": 1}, {"qps": 2}, "qps", 3),
    ],
)
def test_an_edit_in_the_dashboard_changes_only_what_was_edited(app, web, kind, first, second, field, value):
    common = {"resource": "/api/.*", "regex": True}
    given = [common | first | {"id": "text", "name": "n"}, common | second | {"id": 7, "dryRun": True}]
    forkmeter.load_rules(kind, given)
    edited, other = in_force(app, kind)
    rules = as_the_dashboard_keeps(web, kind)
    rules[0][field] = value

    assert post(web, kind, rules).text == "success"
    assert in_force(app, kind) == [other, edited | {field: value}]


def test_a_rule_added_in_the_dashboard_takes_nothing_from_its_neighbour(app, web):
    forkmeter.load_rules("flow", [A | {"count": 9, "dryRun": True}])
    [old] = as_the_dashboard_keeps(web, "flow")
    post(web, "flow", [old | {"count": 1}, old])

    assert admitted("a", 5) == 1


def test_a_script_can_end_a_dry_run(app, web):
    for rules in (lambda: [A]), lambda: [as_the_dashboard_keeps(web, "flow")[0] | {"dryRun": False}]:
        post(web, "flow", [A | {"dryRun": True}])
        assert admitted("a") == 1
        post(web, "flow", rules())
        assert admitted("a") == 0
