"""What the page's script is given."""

import json
import socket
import time

import pytest
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.test import Client

from forkmeter_collector._recent import recorder
from forkmeter_collector._rules import parse
from forkmeter_exporter import make_wsgi_app
from forkmeter_exporter._history.documents import Rate, Rated
from forkmeter_exporter._page.words import in_words
from tests.support.calls import call
from tests.support.history import document, write_first_format
from tests.support.metrics import client


def test_it_can_be_mounted_under_a_path(app):
    web = Client(DispatcherMiddleware(None, {"/meter": make_wsgi_app([app.name], read_token="t")}))

    assert web.get("/meter").location == "/meter/"
    paths = "", "page/main.js", "page/status", "page/view"
    assert [web.get(f"/meter/{path}").status_code for path in paths] == [200, 200, 401, 401]


def test_a_time_in_which_nobody_read_is_a_gap_and_a_quiet_one_is_zero(app, monkeypatch):
    clock = [1000.0]
    monkeypatch.setattr(recorder.time, "monotonic", lambda: clock[0])
    web = client(app.name)
    for seconds, calls in (4, 8), (4, 8), (4, 0), (300, 77), (4, 4):
        call("/orders", calls, inbound=True)
        app.advance(seconds=seconds)
        clock[0] += seconds
        view = web.get("/page/view").json

    rates = [point.get("calls") for point in view["points"]]
    assert [rate for at, rate in enumerate(rates) if rates[at - 1 : at] != [rate]] == [2, 0, None, 1]
    assert view["endpoints"]["rows"][0]["calls"] == 97
    assert web.get("/page/view?range=1m").json["endpoints"]["rows"][0]["calls"] == 4


def test_minutes_that_history_lacks_are_a_gap_and_so_is_a_store_that_fails(live_app, servers, tmp_path):
    start, labels = int(time.time()) // 60 * 60 - 1800, {"host": socket.gethostname(), "app": live_app.name}
    minutes = ("/orders", 0, 120), ("/other", 1, 6), ("/orders", 5, 60)
    documents = [document(name, {0: calls}, start=start + 60 * at, **labels) for name, at, calls in minutes]
    write_first_format(file := tmp_path / "history.db", indexed=[Rated(each, Rate()) for each in documents])
    call("a")
    collector = servers.collector("--app", live_app.name, "--history", file)

    def view():
        return json.loads(collector.get("/page/view?view=endpoint&name=/orders&range=1h"))

    points = [(point["ms"] / 1000 - start, point.get("calls")) for point in view()["points"]]
    assert points[:6] == [(0, 2), (60, 2), (120, 0), (210, None), (300, 1), (360, 1)]
    assert view()["row"]["calls"] == 180

    for each in tmp_path.glob("history.db*"):
        each.unlink()
    file.write_bytes(b"no database" * 1000)
    failed = view()
    assert (failed["points"], failed["row"]["calls"], bool(failed["notes"])) == ([], None, True)


@pytest.mark.parametrize(
    ("kind", "rule", "said"),
    [
        ("flow", {"resource": "a", "count": 5}, "All callers together get 5 calls a second to a."),
        ("flow", {"resource": "a.*", "regex": True, "count": 1, "grade": 0, "limitApp": "other"},
         "Each caller with no rule of its own gets 1 call at one time to each resource that matches a.*."),
        ("flow", {"resource": "a", "count": 9, "strategy": 1, "refResource": "b"},
         "All callers together get no calls to a while b has 9 calls a second."),
        ("flow", {"resource": "a", "count": 9, "strategy": 2, "refResource": "web", "controlBehavior": 3},
         "All callers together get 9 calls a second to a. It applies only in the context web. After a quiet spell it "
         "starts at a third of that, and warms up in 10 s. Calls are spaced evenly, and wait up to 500 ms for their "
         "turn."),
        ("param", {"resource": "a", "count": 2, "paramIdx": 1, "durationInSec": 90, "burstCount": 3,
                   "clusterMode": True, "paramFlowItemList": [{"object": "7", "count": 50}]},
         "Each value of argument 1 gets 2 calls in 90 seconds to a. A burst may have 3 more. 7 gets 50 calls. It is "
         "for all hosts together, which needs their collectors and their store."),
        ("degrade", {"resource": "a", "count": 200, "slowRatioThreshold": 0.3, "timeWindow": 5},
         "Calls to a are stopped for 5 s when over 30% of them take over 200 ms. It judges each 1,000 ms that has at "
         "least 5 calls."),
        ("authority", {"resource": "a", "limitApp": "x,y,z", "strategy": 1},
         "x, y and z may not call a. A call that names no caller passes."),
        ("quota", {"name": "q", "resources": ["/a", "/b/*"], "limit": "5/hour; 9/day", "key": "ip", "methods": "POST",
                   "trustedProxies": 1, "overrides": {"10.0.0.0/8": "exempt"}},
         "Each client address gets 5 calls an hour and 9 calls a day to /a and /b/* by POST. The address is read "
         "behind 1 trusted proxy. An IPv6 network of /64 is one client. 10.0.0.0/8 is exempt."),
    ],
)  # fmt: skip
def test_a_rule_is_said_with_all_that_it_depends_on(kind, rule, said):
    [read] = parse(kind, [rule]).rules
    sentences = ("".join("".join(part) for part in sentence) for sentence in in_words(kind, read))

    assert " ".join(sentences) == said
