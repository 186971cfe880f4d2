"""OTLP: decoded with OpenTelemetry's own messages, answered by a scripted receiver, and queried in VictoriaMetrics."""

import gzip
import math
import random
import ssl
import sys
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import trustme
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
    ExportMetricsServiceResponse,
)

import forkmeter
import forkmeter.prometheus
import forkmeter.testing
from forkmeter_collector._apps import Apps
from forkmeter_exporter._otlp.requests import requests_for
from forkmeter_exporter._otlp.settings import SettingsError, settings_for
from forkmeter_exporter._scrape.metrics import read_families
from tests.support.calls import call
from tests.support.processes import DEADLINE, eventually, run_python
from tests.support.servers import Prometheus, cli, free_port
from tests.support.tools import tool

TRACE, SPAN = "0af7" * 8, "b7ad" * 4


class Receiver(ThreadingHTTPServer):
    """It gives the scripted answers, each a status, headers and a body, and then accepts everything."""

    def __init__(self, port=0, tls=None):
        self.requests, self.script, self.may_answer = [], [], threading.Event()
        self.may_answer.set()
        super().__init__(("127.0.0.1", port), Handler)
        self.socket = tls.wrap_socket(self.socket, server_side=True) if tls else self.socket
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *error):
        self.may_answer.set()
        self.shutdown()
        super().__exit__(*error)

    def metrics(self, at=-1):
        [resource] = self.requests[at].message.resource_metrics
        return {metric.name: metric for metric in resource.scope_metrics[0].metrics}

    def calls(self):
        messages = (each.message.resource_metrics[0].scope_metrics[0] for each in list(self.requests))
        totals = [
            metric for each in messages for metric in each.metrics if metric.name == "forkmeter_calls_total"
        ]
        return sum(point.as_double for point in totals[-1].sum.data_points) if totals else 0


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
        message = ExportMetricsServiceRequest.FromString(body)
        status, headers, answer = self.server.script.pop(0) if self.server.script else (200, {}, b"")
        seen = {"path": self.path, "headers": self.headers, "body": body, "at": time.monotonic()}
        self.server.requests.append(SimpleNamespace(message=message, **seen))
        self.server.may_answer.wait(DEADLINE)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(answer)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_): ...


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


def attributes(pairs):
    return {pair.key: pair.value.string_value for pair in pairs}


def buckets(side):
    return {side.offset + at: count for at, count in enumerate(side.bucket_counts) if count}


def test_calls_and_own_metrics_arrive_as_cumulative_sums_and_exponential_histograms(name, servers, receiver):
    began = time.time_ns()
    with forkmeter.entry("/a", inbound=True, request_code="GET") as request:
        request._follow(f"00-{TRACE}-{SPAN}-01")
    run_python("""
        from forkmeter.prometheus import Counter, Gauge, Histogram, Summary
        Counter("orders", "Orders.").inc(3)
        Gauge("level", "", multiprocess_mode="max").set(4)
        Summary("waits", "").observe(5)
        sizes = Histogram("size_bytes", "")
        for size in (1, 2, 2.01, 0, -4):
            sizes.observe(size)
    """)
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"{receiver.url}/base/",
        "OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Basic%20YTpi==, x-team = shop",
        "OTEL_EXPORTER_OTLP_METRICS_COMPRESSION": "gzip",
        "OTEL_RESOURCE_ATTRIBUTES": "deployment.environment.name=a%2Cb,service.instance.id=one",
    }
    servers.collector("--app", name, env=env)
    [request] = eventually(lambda: receiver.requests[:1])
    metrics = receiver.metrics(0)

    assert (request.path, request.headers["Authorization"]) == ("/base/v1/metrics", "Basic YTpi==")
    resource = attributes(request.message.resource_metrics[0].resource.attributes)
    assert {
        "service.name": name,
        "service.instance.id": "one",
        "deployment.environment.name": "a,b",
    }.items() < resource.items()
    calls = metrics["forkmeter_calls_total"].sum
    [point] = calls.data_points
    assert (calls.aggregation_temporality, calls.is_monotonic, point.as_double) == (2, True, 1)
    assert attributes(point.attributes) == {
        "application": name,
        "resource": "/a",
        "inbound": "true",
        "request_code": "GET",
    }
    assert began - 10**9 < point.start_time_unix_nano < point.time_unix_nano < time.time_ns()
    [exemplar] = metrics["forkmeter_call_duration_seconds"].exponential_histogram.data_points[0].exemplars
    assert (exemplar.trace_id.hex(), exemplar.span_id.hex()) == (TRACE, SPAN)

    assert metrics["forkmeter_workers"].gauge.data_points[0].as_double == 1
    assert (metrics["orders_total"].sum.data_points[0].as_double, metrics["orders_total"].description) == (
        3,
        "Orders.",
    )
    assert (metrics["level"].gauge.data_points[0].as_double, metrics["waits"].summary.data_points[0].sum) == (
        4,
        5,
    )
    [sizes] = metrics["size_bytes"].exponential_histogram.data_points
    assert (metrics["size_bytes"].unit, sizes.scale, sizes.count, sizes.zero_count) == ("By", 4, 5, 1)
    assert (buckets(sizes.positive), buckets(sizes.negative)) == ({-1: 1, 15: 1, 16: 1}, {31: 1})


def test_a_start_time_moves_when_its_total_begins_again_and_only_then():
    def starts():
        [request] = requests_for(read_families(Apps([app.name]), with_fine=True), {}, 2**62, 2**20)
        metrics = ExportMetricsServiceRequest.FromString(request).resource_metrics[0].scope_metrics[0].metrics
        return {
            metric.name: point.start_time_unix_nano
            for metric in metrics
            for point in (*metric.sum.data_points, *metric.exponential_histogram.data_points)
            if attributes(point.attributes).get("origin", "first") == "first"
            and metric.name in ("forkmeter_calls_total", "forkmeter_call_duration_seconds", "orders_total")
        }

    with forkmeter.testing.App(max_series=64, retire_after=1) as app:
        orders = forkmeter.prometheus.Counter("orders", "", registry=None)
        call("a", origin="first")
        before = starts()
        for number in range(200):
            app.advance(seconds=1)
            call("a", origin="kept")
            call("a", origin=str(number))
        assert starts() == {name: start for name, start in before.items() if name != "forkmeter_calls_total"}
        call("a", origin="first")
        orders.reset()

        assert {name: start - before[name] for name, start in starts().items()} == {
            "forkmeter_calls_total": 200 * 10**9,
            "orders_total": 200 * 10**9,
            "forkmeter_call_duration_seconds": 0,
        }


def test_many_series_go_in_several_requests_and_each_point_once(app, servers, receiver):
    for number in range(3000):
        call(f"/{number}")
    servers.collector("--app", app.name, "--otlp", receiver.url)
    eventually(lambda: receiver.requests and "forkmeter_otlp_up" in receiver.metrics())

    points = Counter(
        attributes(point.attributes)["resource"]
        for at in range(len(receiver.requests))
        if (metric := receiver.metrics(at).get("forkmeter_call_duration_seconds"))
        for point in metric.exponential_histogram.data_points
    )
    assert Counter(points.values()) == {1: 3000}
    assert len(receiver.requests) > 2
    assert max(len(each.body) for each in receiver.requests) < 1.1 * 2**20


def test_a_busy_receiver_gets_the_same_request_again_and_no_sooner_than_it_asks(app, servers, receiver):
    call("a")
    receiver.script += (503, {}, b""), (429, {"Retry-After": "2"}, b"")
    collector = servers.collector("--app", app.name, "--otlp", receiver.url)
    collector.wait_for("pushing works again")

    first, second, third, *_ = receiver.requests
    assert first.body == second.body == third.body
    assert third.at - second.at >= 2


def test_retry_after_holds_back_the_next_pushes_too(app, servers, receiver):
    call("a")
    receiver.script += [(429, {"Retry-After": "2"}, b"")]
    servers.collector("--app", app.name, "--otlp", receiver.url, "--otlp-interval=0.1").wait_for(
        "works again"
    )

    assert receiver.requests[1].at - receiver.requests[0].at >= 2


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (
            (400, {"Content-Type": "application/x-protobuf"}, b"\x12\x08bad\x1b[2J."),
            r"it answers 400 bad\x1b[2J.",
        ),
        ((307, {"Location": "/elsewhere"}, b""), "it answers 307"),
        (
            (
                200,
                {},
                ExportMetricsServiceResponse(
                    partial_success={"rejected_data_points": 3, "error_message": "too old"}
                ).SerializeToString(),
            ),
            "it rejects some points: too old",
        ),
    ],
    ids=["refused", "redirected", "partial"],
)
def test_what_is_refused_is_not_sent_again_and_the_operator_is_told(app, servers, receiver, answer, said):
    call("a")
    receiver.script.append(answer)
    collector = servers.collector("--app", app.name, "--otlp", f"{receiver.url}/own/path?key=s3cret")
    collector.wait_for("cannot push")

    assert collector.get("/healthz") == f"ok\ncannot push to {receiver.url}/own/path: {said}\n"
    assert [collector.scrape().total(f"otlp_{each}") for each in ("up", "rejected_points_total")] == [
        0,
        3 * (answer[0] == 200),
    ]
    assert [each.path for each in receiver.requests] == ["/own/path?key=s3cret"] * 2  # the app's, and our own
    assert "s3cret" not in collector.log


def test_a_receiver_that_is_down_or_hangs_stalls_no_scrape_and_loses_no_total(app, servers):
    port = free_port()
    call("a", 5)
    collector = servers.collector(
        "--app", app.name, "--otlp", f"http://127.0.0.1:{port}", "--otlp-interval=0.2"
    )
    collector.wait_for("cannot push .*refused")
    call("a", 2)
    with Receiver(port) as receiver:
        receiver.may_answer.clear()
        eventually(lambda: receiver.requests)
        call("a")
        assert collector.scrape().total("calls_total") == 8

        receiver.may_answer.set()
        eventually(receiver.calls, 8)


def test_mutual_tls_works_and_an_unknown_authority_is_not_trusted(app, servers, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode, own = ssl.CERT_REQUIRED, authority.issue_cert("collector.example")
    files = {
        "CERTIFICATE": authority.cert_pem,
        "CLIENT_CERTIFICATE": own.cert_chain_pems[0],
        "CLIENT_KEY": own.private_key_pem,
    }
    for name, pem in files.items():
        pem.write_to_path(tmp_path / name)
    call("a")
    with Receiver(tls=context) as receiver:
        servers.collector("--app", app.name, "--otlp", receiver.url).wait_for(
            "cannot push .*certificate verify failed"
        )
        assert not receiver.requests
        env = {f"OTEL_EXPORTER_OTLP_{name}": str(tmp_path / name) for name in files}
        servers.collector("--app", app.name, "--otlp", receiver.url, env=env)
        eventually(receiver.calls, 1)


def test_a_short_job_s_last_totals_are_pushed_as_it_ends(name, servers, receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", receiver.url)
    servers.run(
        f"--app={name}", sys.executable, "-c", "import forkmeter; forkmeter.entry('job', count=9).exit()"
    )

    eventually(receiver.calls, 9)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"HEADERS": "s3cret"}, "HEADERS must be key=value pairs"),
        ({"HEADERS": "a=s3cret%0D%0Ab: c"}, "a character that no header can have"),
        ({"METRICS_TIMEOUT": "10s"}, "METRICS_TIMEOUT must be milliseconds"),
        ({"PROTOCOL": "grpc"}, "PROTOCOL must be http/protobuf"),
        ({"METRICS_TEMPORALITY_PREFERENCE": "delta"}, "must be cumulative"),
        ({"ENDPOINT": "localhost:4318"}, "ENDPOINT must be a URL"),
        ({"ENDPOINT": "http://me:s3cret@localhost"}, "cannot hold a password"),
        ({"CERTIFICATE": "/nowhere"}, "cannot load OTEL_EXPORTER_OTLP_CERTIFICATE: No such file"),
    ],
)
def test_a_wrong_setting_is_named_and_no_secret_repeated(variables, cause):
    given = {
        f"OTEL_EXPORTER_OTLP_{name}": value
        for name, value in ({"ENDPOINT": "https://localhost"} | variables).items()
    }
    with pytest.raises(SettingsError, match=cause) as refusal:
        settings_for(None, None, given)

    assert "s3cret" not in str(refusal.value)


def test_a_timeout_of_zero_is_the_longest():
    assert settings_for("http://localhost", None, {"OTEL_EXPORTER_OTLP_TIMEOUT": "0"}).timeout == 86_400


def test_variables_that_are_meant_for_a_tracer_neither_push_nor_stop_the_collector(app, servers, receiver):
    endpoint = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}
    collector = servers.collector("--app", app.name, env=endpoint | {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"})

    assert "not pushing OTLP" in collector.log
    assert settings_for(None, None, endpoint | {"OTEL_METRICS_EXPORTER": "none"}) is None
    assert settings_for(None, None, endpoint | {"OTEL_SERVICE_NAME": "a"}).attributes["service.name"] == "a"
    assert "--otlp must be a URL" in cli("collect", "--otlp", "localhost").stderr


@pytest.mark.long
def test_victoriametrics_answers_with_the_true_totals_and_quantiles(app, servers, tmp_path):
    rng, port = random.Random(1), free_port()
    durations = sorted(rng.lognormvariate(-5, 1) for _ in range(1000))
    for seconds in durations:
        with forkmeter.entry("a"):
            forkmeter._native.attached().advance(round(seconds * 1e9))
    options = (
        f"-httpListenAddr=127.0.0.1:{port}",
        f"-storageDataPath={tmp_path}/data",
        "-search.latencyOffset=1ms",
    )
    store = servers.start(
        tool("victoria-metrics"), *options, "-search.disableCache", port=port, kind=Prometheus
    )
    eventually(store.is_listening)
    url = f"http://127.0.0.1:{port}/opentelemetry/v1/metrics"
    servers.collector(
        "--app", app.name, "--otlp", url, "--otlp-interval=1", env={"OTEL_EXPORTER_OTLP_COMPRESSION": "gzip"}
    )

    eventually(lambda: store.query(f'forkmeter_calls_total{{"service.name"="{app.name}"}}'), [1000])
    eventually(lambda: store.query("sum(forkmeter_call_duration_seconds_bucket)"), [1000])
    for share in (0.5, 0.95, 0.99):
        found = store.query(f"histogram_quantile({share}, forkmeter_call_duration_seconds_bucket)")
        assert found == [pytest.approx(durations[math.ceil(share * 1000) - 1], rel=0.044)]
