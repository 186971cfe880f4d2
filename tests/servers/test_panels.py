"""Each panel's figures for known calls, on real Prometheuses with native histograms and without."""

import json
import socket
import time
from contextlib import suppress
from urllib.parse import urlencode

import pytest

import forkmeter
import forkmeter.wsgi
from tests.exporter.scrape.test_formats import prometheus_of
from tests.support.calls import admitted, hold
from tests.support.metrics import scrape
from tests.support.monitoring import expression_of, panels, written_to
from tests.support.processes import eventually


def work(app):
    """100 requests of /a in 10 s and 20 that are abandoned, then a stream of 0.2 s that has waited for 3 s."""
    for number in range(100):
        with forkmeter.entry("/a", inbound=True, origin="ann", request_code="GET") as request:
            with forkmeter.entry("load"):
                for _ in range(3):
                    with suppress(KeyError), forkmeter.entry("db"):
                        app.advance(ms=10)
                        if number < 2:
                            raise KeyError
            app.advance(ms=10 if number < 90 else 610)
            request.add_traffic(received=1, sent=10)
            if number < 10:
                request.fail()
    for _ in range(20):
        forkmeter.entry("/a", inbound=True, origin="ann", request_code="GET")
    admitted("shut", 7)
    admitted("tried", 5)

    def stream(environ, start_response):
        start_response("200 OK", [])
        app.advance(ms=200)
        yield b"a"
        yield b"b"

    stamp = {"REQUEST_METHOD": "GET", "PATH_INFO": "/", "HTTP_X_REQUEST_START": f"t={time.time() - 3:.3f}"}
    body = forkmeter.wsgi.Middleware(stream, resource=lambda _: "/stream")(stamp, lambda *_: None)
    list(body)
    body.close()


def lines(prometheus, panel, at=None, **variables):
    """By legend. A native histogram is its number of buckets."""
    [query] = panel["targets"]
    question = urlencode({"query": expression_of(query, **variables), "time": at or ""})
    found = {}
    for line in json.loads(prometheus.get(f"/api/v1/query?{question}"))["data"]["result"]:
        legend = query["legendFormat"]
        for label in ("application", "instance"):
            legend = legend.replace(f"{{{{{label}}}}}", "")
        for label, value in ({"response_code": "", "origin": ""} | line["metric"]).items():
            legend = legend.replace(f"{{{{{label}}}}}", value)
        figure = float(line["value"][1]) if "value" in line else len(line["histogram"][1]["buckets"])
        assert found.setdefault(legend.strip(), figure) is figure, "two lines have one legend"
    return found


def near(figures, rel=0.001):
    return pytest.approx(figures, rel=rel)


@pytest.mark.long
@pytest.mark.parametrize(
    ("major", "is_native"), [(3, True), (2, False), pytest.param(2, True, marks=pytest.mark.endurance)]
)
def test_every_panel_has_the_right_figures(app, servers, tmp_path, major, is_native):
    files = written_to(tmp_path)
    door = servers.enter_context(socket.create_server(("127.0.0.1", 0)))
    for _ in range(3):
        servers.enter_context(socket.create_connection(door.getsockname()))
    rules = [{"resource": "shut", "count": 0}, {"resource": "tried", "count": 0, "dryRun": True}]
    forkmeter.load_rules("flow", rules)
    hold("stuck")
    work(app)  # a rate misses what a series counts before its first scrape
    prometheus = servers.prometheus(
        servers.collector("--app", app.name),
        features="native-histograms" * is_native,
        program=prometheus_of(major),
        settings={
            "global": {"evaluation_interval": "1s"},
            "rule_files": [f"{files}/prometheus/forkmeter-*.yml"],
        },
    )
    eventually(lambda: bool(prometheus.query("count_over_time(forkmeter_workers[1m]) > 4")))
    work(app)
    eventually(lambda: prometheus.query('sum(forkmeter_calls_total{resource="/stream"} offset 3s)'), [2])
    at, unseen = time.time() - 1, panels(files)

    def panel(title, **variables):
        unseen.pop(title, None)
        return lines(prometheus, panels(files)[title], at, **variables)

    # A rate is of the time between the first and the last scrape in its 8 s.
    seconds = 100 / panel("Rate")["/a"]
    assert 5.9 < seconds < 9.1

    def counts(title, **variables):
        return {legend: rate * seconds for legend, rate in panel(title, **variables).items() if rate}

    assert counts("Rate") == near({"/a": 100, "load": 100, "db": 300, "tried": 5, "/stream": 1})
    assert counts("Requests") == near({"": 100, "200": 1, "abandoned": 20})
    assert panel("Errors") == near({"/a": 30 / 120, "load": 0, "db": 6 / 300, "tried": 0, "/stream": 0})
    assert panel("Abandoned")["/a"] == near(20 * 8 / seconds)
    assert counts("Origins") == near({"ann": 100, "": 1})
    assert counts("Traffic by request code") == near({"GET received": 100, "GET sent": 1002})
    assert counts("Blocked") == near({"shut flow": 7})
    assert (counts("Refusals by rule"), counts("Dry runs")) == (
        near({"flow shut": 7}),
        near({"flow tried": 5}),
    )
    assert panel("Time per request", resource="/a") == near({"/a: load": 0.03, "/a: (own time)": 0.07})
    assert panel("Calls per request") == near({"/a: load": 1, "/a: db": 3})
    assert counts("Inner errors") == near({"/a: db": 6})
    assert counts("Utilisation") == near({"": 10.2})
    assert (panel("In flight")["stuck"], panel("Oldest call")["stuck"]) == (1, near(20.4))

    # The classic buckets end at 25 and 50 ms, and at 500 and 750 ms.
    p50, p95, p99 = (0.04, 0.64, 0.64) if is_native else (0.0389, 0.625, 0.725)
    rel = 0.044 if is_native else 0.001
    assert panel("Request percentiles", resource="/a") == near({"p50": p50, "p95": p95, "p99": p99}, rel)
    titles = "Median", "95th percentile", "99th percentile"
    assert [panel(title)["/a"] for title in titles] == near([p50, p95, p99], rel)
    assert "shut" not in panel("Median")
    assert panel("Queue time")["p50"] == near(3 if is_native else 3.75, 0.06)
    assert panel("First byte") == near({"/stream": 0.2 if is_native else 0.2425}, rel)
    if is_native:
        assert panel("Durations", resource="/a") == {"{{le}}": 2}
    else:
        heat = counts("Durations", resource="/a")
        assert (heat["0.05"], heat["0.5"], heat["0.75"], "0.025" in heat) == (
            near(90),
            near(90),
            near(100),
            False,
        )

    assert panel("Availability burn rate") == near({"": 30 / 121 / 0.001})
    assert panel("Latency burn rate") == near({"": 10 / 101 / 0.01})
    assert prometheus.query('resource:forkmeter_call_duration_seconds:p99_5m{resource="/a"}') == near(
        [p99], rel
    )

    total = scrape(app.name).total
    assert (panel("Workers"), panel("Listen backlog")) == ({"": 1}, {"": 3})
    assert panel("Series in use") == near({"": total("active_series") / total("series_limit")})
    assert panel("Shared memory") == {"": total("segment_bytes")}
    assert panel("Worker memory") == near({"": total("worker_resident_memory_bytes")}, 0.2)
    assert 0 < panel("Worker CPU")[""] < 1
    assert panel("Overflow") == panel("Overflow of own metrics") == {"": 0}
    assert set(panel("Degraded").values()) == {0}
    assert not unseen
