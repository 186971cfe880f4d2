"""Rules from the command line, from a watched file and over HTTP; and what Sentinel's dashboard uses."""

import json
import queue
import threading
from urllib.parse import urlencode

import pytest
from werkzeug.serving import make_server
from werkzeug.test import Client
from werkzeug.wrappers import Request, Response

import forkmeter
from forkmeter._segment import files
from forkmeter_collector._apps import Apps
from forkmeter_exporter._http.access import Access
from forkmeter_exporter._http.web import Web
from tests.support.calls import admitted, call
from tests.support.metrics import client, scrape
from tests.support.processes import DEADLINE, eventually
from tests.support.servers import cli, promtool_complaints

CLOSED = [{"resource": "a", "count": 0}]
TOKEN = {"Authorization": "Bearer s3cret"}


@pytest.fixture
def file(tmp_path):
    (tmp_path / "rules.json").write_text(json.dumps({"flow": CLOSED}))
    return tmp_path / "rules.json"


@pytest.fixture
def web(app):
    return Client(Web(Apps([app.name]), Access(write_token="s3cret", write_from=frozenset(["127.0.0.9"]))))


def test_running_workers_follow_load_and_clear_at_once_and_show_gives_a_loadable_file(app, children, file):
    worker = children.fork()
    assert worker.run(admitted, "a") == 1

    assert cli("rules", "load", file, "--app", app.name).stdout == f"{app.name} has 1 flow rules\n"
    assert worker.run(admitted, "a") == 0
    shown = cli("rules", "show", "--app", app.name)
    file.write_text(shown.stdout)
    assert (shown.stderr, cli("rules", "check", file).stdout) == (
        "flow rules are the operator's\n",
        shown.stdout,
    )

    cli("rules", "clear", "--app", app.name)
    assert worker.run(admitted, "a") == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_sentinels_bare_list_loads_as_editors_save_it(app, file, encoding):
    file.write_text(
        '[\r\n\t{"resource": "é", "count": "0", "limitApp": "", "gmtCreate": 1}\r\n]\r\n', encoding
    )

    assert cli("rules", "load", file, "--type", "FLOW", "--app", app.name).stderr == ""
    assert admitted("é") == 0


@pytest.mark.parametrize(
    ("content", "place"),
    [
        (b'{"flow": [\n  {"resource": "a", "count": 5},\n]}', "rules.json: line "),
        (b'{"flow": [], "degrade": [{"count": "x"}]}', "degrade rule 1: count must be a number"),
        (b'{"flow": [], "flow": []}', "'flow' comes twice"),
        (b'{"flwo": []}', "no kind of rule 'flwo'"),
        (b'{"version": 2}', "has version 2"),
        (b"[]", "give --type"),
        (b"", "line 1, column 1"),
        (b'{"flow": [{"resource": "\xe9"}]}', "is not UTF-8"),
        pytest.param(b"[" * 200_000, "nested too deeply", id="deep"),
    ],
)
def test_a_malformed_file_names_the_place_and_leaves_the_old_rules(app, file, content, place):
    forkmeter.load_rules("flow", CLOSED)
    file.write_bytes(content)

    result = cli("rules", "load", file, "--app", app.name)

    assert (result.returncode, len(result.stderr.splitlines()), admitted("a")) == (1, 1, 0)
    assert place in result.stderr


def test_check_fails_on_a_rule_that_load_would_drop(file):
    file.write_text('{"flow": [{"resource": "a\\u001b", "count": -1}]}')
    result = cli("rules", "check", file)

    assert (result.returncode, r"flow rule 1 ('a\x1b') is dropped" in result.stderr) == (1, True)


def test_a_watched_file_reaches_each_new_segment_and_survives_a_bad_edit(name, servers, file):
    collector = servers.collector("--rules", file)
    for _ in ("the first start", "a reboot"):
        eventually(lambda: admitted("a"), 0)
        files.remove(name)
    eventually(lambda: admitted("a"), 0)

    file.write_text('{"flow": [')
    collector.wait_for("line 1, column 11.*the rules in force stay")
    assert admitted("a") == 0
    file.write_text("{}")
    eventually(lambda: admitted("a"), 1)


def test_a_restarted_collector_does_not_undo_an_emergency_change(app, servers, file, tmp_path):
    servers.collector("--app", app.name, "--rules", file).kill()
    assert admitted("a") == 0
    (tmp_path / "open.json").write_text('{"flow": []}')
    cli("rules", "load", tmp_path / "open.json", "--app", app.name)

    servers.collector("--app", app.name, "--rules", file)
    assert admitted("a") == 1


@pytest.mark.parametrize(
    "path", ["/setRules?type=flow&data=[]", "/setParamFlowRules?data=[]", "/setSwitch?value=no"]
)
def test_changes_over_http_are_off_by_default(app, path):
    assert client(app.name).post(path, headers=TOKEN).status_code == 403


@pytest.mark.parametrize(
    ("method", "address", "headers", "allowed"),
    [
        ("POST", "127.0.0.1", TOKEN, True),
        ("GET", "127.0.0.1", TOKEN, True),
        ("POST", "127.0.0.9", {}, True),
        ("POST", "::ffff:127.0.0.9", {}, True),
        ("POST", "127.0.0.1", {}, False),
        ("POST", "127.0.0.1", {"Authorization": "Bearer wrong", "X-Forwarded-For": "127.0.0.9"}, False),
        ("GET", "127.0.0.9", {}, False),
        ("POST", "127.0.0.9", {"Origin": "null"}, False),
        ("POST", "127.0.0.1", TOKEN | {"Sec-Fetch-Site": "same-origin"}, False),
    ],
)
def test_a_change_needs_the_token_or_the_named_host_and_no_browser(web, method, address, headers, allowed):
    query = {"type": "flow", "data": json.dumps(CLOSED)}
    response = web.open(
        "/setRules", method=method, query_string=query, headers=headers, environ_base={"REMOTE_ADDR": address}
    )

    assert (response.status_code, admitted("a")) == ((200, 0) if allowed else (403, 1))


def test_rules_come_back_with_their_defaults_decoded_once_and_with_notes_in_headers(web):
    data = json.dumps([{"resource": "a+b%20", "count": 1}, {"resource": "\n", "count": 1}])
    response = web.post("/setRules", data={"type": "Flow", "data": data}, headers=TOKEN)
    web.post("/setRules", data={"type": "system", "data": '[{"qps": 5, "avgRt": 9}]'}, headers=TOKEN)
    web.post(
        "/setParamFlowRules", data={"data": '[{"resource": "a", "paramIdx": 0, "count": 1}]'}, headers=TOKEN
    )

    assert (response.text, "needs a resource" in response.headers["Forkmeter-Note"]) == ("success", True)
    assert web.get("/getRules?type=flow").json == [
        {
            "resource": "a+b%20",
            "count": 1.0,
            "grade": 1,
            "limitApp": "default",
            "strategy": 0,
            "controlBehavior": 0,
        }
        | {"warmUpPeriodSec": 10, "maxQueueingTimeMs": 500, "clusterMode": False, "regex": False}
    ]
    assert [(rule["qps"], rule["avgRt"]) for rule in web.get("/getRules?type=system").json] == [
        (5, -1),
        (-1, 9),
    ]
    assert (
        web.get("/getParamFlowRules").json[0]["durationInSec"],
        web.get("/getRules?type=degrade").json,
    ) == (1, [])


@pytest.mark.parametrize(
    ("query", "status"), [("type=flow", 400), ("type=nope&data=[]", 400), ("type=flow&data=[{", 500)]
)
def test_a_bad_change_leaves_the_rules(web, query, status):
    forkmeter.load_rules("flow", CLOSED)

    assert (web.post(f"/setRules?{query}", headers=TOKEN).status_code, admitted("a")) == (status, 0)


def test_the_switch_stops_counting_and_rules_for_new_calls(app, web):
    forkmeter.load_rules("flow", CLOSED)
    with forkmeter.entry("before"):
        assert web.post("/setSwitch?value=off", headers=TOKEN).text == "Sentinel set switch value: off"
        assert (admitted("a"), web.get("/getSwitch").text) == (1, "Sentinel switch value: false")
    web.post("/setSwitch?value=TRUE", headers=TOKEN)

    assert (admitted("a"), scrape(app.name).by("resource")) == (0, {"before": 1})


def test_limits_blocks_and_breakers_are_metrics(app):
    forkmeter.load_rules("flow", [*CLOSED, {"resource": "\ud800", "count": 2.5, "grade": 0, "limitApp": "x"}])
    forkmeter.load_rules("system", [{"avgRt": 50}])
    forkmeter.load_rules(
        "degrade",
        [{"resource": "b.", "regex": True, "count": 0, "grade": 2, "timeWindow": 1, "minRequestAmount": 1}],
    )
    admitted("a", 2)
    admitted("b1", fail=True)
    admitted("b2")

    metrics = scrape(app.name)
    assert metrics.by("measure", "rule_limit") == {
        "qps": 0,
        "concurrency": 2.5,
        "average_ms": 50,
        "error_count": 0,
    }
    assert (metrics.by("resource", "breaker_state"), metrics.total("blocked_total", kind="flow")) == (
        {"b1": 1, "b2": 0},
        2,
    )
    assert not promtool_complaints(metrics.text)


def test_metric_gives_each_finished_second_of_each_resource_and_of_the_inbound_total(app):
    start, web = int(app.now_ms), client(app.name)
    forkmeter.load_rules("flow", CLOSED)
    with forkmeter.entry("x|y", inbound=True, origin="one") as entry:
        admitted("a", 2)
        app.advance(ms=3010)
        entry.fail()
    call("x|y", origin="two")
    app.advance(seconds=1)
    call("unfinished second")

    def lines(**query):
        return [
            line
            for line in web.get(f"/metric?{urlencode(query)}").text.splitlines()
            if "|__system" not in line and "|__cpu" not in line
        ]

    assert lines(startTime=start, endTime=start + 9000) == [
        f"{start}|__total_inbound_traffic__|1|0|0|0|0|0|0|0",
        f"{start}|a|0|2|0|0|0|0|0|0",
        f"{start}|x_y|1|0|0|0|0|0|0|0",
        f"{start + 3000}|__total_inbound_traffic__|0|0|1|1|3010|0|0|0",
        f"{start + 3000}|x_y|1|0|2|1|1505|0|0|0",
    ]
    assert lines(startTime=start + 999, endTime=start + 3000, identity="a") == [f"{start}|a|0|2|0|0|0|0|0|0"]
    assert (len(lines(startTime=start, maxLines=1)), lines()) == (3, [])
    assert web.get("/metric?startTime=soon").status_code == 500


def test_the_heartbeat_registers_an_address_that_answers(app, servers):
    beats = queue.Queue()
    dashboard = make_server(
        "127.0.0.1",
        0,
        Request.application(
            lambda request: beats.put((request.path, request.form)) or Response('{"success": true}')
        ),
    )
    threading.Thread(target=dashboard.serve_forever, args=[0.01]).start()
    try:
        collector = servers.collector(
            "--app", app.name, f"--dashboard=127.0.0.1:{dashboard.port}", "--write-from=127.0.0.1"
        )
        path, form = beats.get(timeout=DEADLINE)
    finally:
        dashboard.shutdown()

    assert (path, form["app"], form["v"]) == ("/registry/machine", app.name, "1.8.9")
    assert (form["ip"], int(form["port"])) == (collector.host, collector.port)
    body = urlencode({"type": "flow", "data": json.dumps(CLOSED)})
    headers = {"Content-Type": "application/x-www-form-urlencoded; charset=UTF-8"}
    assert (collector.request("/setRules", "POST", body, headers).body, admitted("a")) == (b"success", 0)


def test_a_quoted_version_is_that_version(file):
    file.write_text('{"version": "1", "flow": []}')

    assert cli("rules", "check", file).returncode == 0
