"""The wire formats, with real Prometheus as the judge of protobuf."""

import json
import math
import random
import shutil
import signal
import subprocess
import time

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse_openmetrics

import forkmeter
from forkmeter_exporter._scrape import protobuf
from forkmeter_exporter._scrape.exposition import OPENMETRICS, PROTOBUF, TEXT
from tests.support.calls import call
from tests.support.metrics import client, scrape
from tests.support.processes import eventually, run_python
from tests.support.tools import tool, unavailable

TRACE = "0af7" * 8
UTF8 = """
    import prometheus_client.validation
    prometheus_client.validation.disable_legacy_validation()
    from forkmeter.prometheus import Counter, Histogram
    Counter("http.requests", "", ["status.code", "status_code"]).labels("200", "other").inc()
    Counter("http_requests", "").inc(2)
    Histogram("größe", "", buckets=[1]).observe(1)
"""


def prometheus_of(major):
    program = tool("prometheus") if major == 3 else shutil.which("prometheus")
    said = program and subprocess.run([program, "--version"], capture_output=True, text=True)
    if not said or f"version {major}." not in said.stdout + said.stderr:
        unavailable(f"Prometheus {major} is not installed; .ci/install-tools fetches it")
    return program


def own_metrics(sizes):
    from forkmeter.prometheus import Counter, Enum, Gauge, Histogram, Info, Summary

    Histogram("unused", "", registry=None)
    histogram = Histogram("sizes", "", buckets=[-10, 0, 10], registry=None)
    for at, size in enumerate(sizes):
        histogram.observe(size, {"at": str(at)} if at % 2 else None)
    Counter("orders", "", registry=None).inc(3, {"order": "7"})
    Gauge("level", "", registry=None).set(4)
    Summary("waits", "", registry=None).observe(5)
    Info("build", "", registry=None).info({"commit": "abc"})
    Enum("phase", "", states=["a", "b"], registry=None).state("b")


@pytest.mark.long
@pytest.mark.parametrize("major", [2, 3])
def test_prometheus_gets_true_quantiles_from_native_histograms(app, servers, children, major):
    rng = random.Random(major)
    durations = sorted(rng.lognormvariate(-6, 2) for _ in range(2000))
    sizes = sorted(rng.choice([-1, 0, 1, 1]) * rng.lognormvariate(3, 2) for _ in range(2000))
    for seconds in durations:
        with forkmeter.entry("a"):
            forkmeter._native.attached().advance(round(seconds * 1e9))
    children.fork().run(own_metrics, sizes)
    collector = servers.collector("--app", app.name)
    prometheus = servers.prometheus(collector, features="native-histograms", program=prometheus_of(major))

    eventually(lambda: prometheus.query("histogram_count(forkmeter_call_duration_seconds)"), [2000])
    for name, given in ("forkmeter_call_duration_seconds", durations), ("sizes", sizes):
        assert prometheus.query(f"histogram_sum({name})") == [pytest.approx(sum(given), rel=1e-5)]
        for share in (0.1, 0.75, 0.95, 0.99):
            true = given[math.ceil(share * len(given)) - 1]
            assert prometheus.query(f"histogram_quantile({share}, {name})") == [
                pytest.approx(true, rel=0.044)
            ]
    others = (
        "orders_total",
        "level",
        "waits_sum",
        "waits_count",
        'build_info{commit="abc"}',
        'phase{phase="b"}',
    )
    assert [prometheus.query(each) for each in others] == [[3], [4], [5], [1], [1], [1]]
    assert prometheus.query("histogram_count(unused)") == [0]


@pytest.mark.long
def test_prometheus_gets_start_times_exemplars_and_utf8_names(name, servers):
    run_python(UTF8)
    collector = servers.collector("--app", name)
    features = "native-histograms,created-timestamp-zero-ingestion,exemplar-storage"
    prometheus = servers.prometheus(collector, features=features, program=prometheus_of(3))
    in_text = servers.prometheus(collector, program=prometheus_of(3))
    eventually(lambda: prometheus.query("up"), [1])
    began = time.time()
    with forkmeter.entry("a", inbound=True, count=5) as request:
        request._follow(f"00-{TRACE}-{'1' * 16}-01")

    eventually(lambda: prometheus.query("forkmeter_calls_total"), [5])
    assert prometheus.query("min_over_time(forkmeter_calls_total[5m])") == [0]
    [series] = json.loads(prometheus.get("/api/v1/query_exemplars?query=forkmeter_call_duration_seconds"))[
        "data"
    ]
    [exemplar] = series["exemplars"]
    assert (exemplar["labels"]["trace_id"], exemplar["timestamp"]) == (TRACE, pytest.approx(began, abs=30))
    eventually(
        lambda: in_text.query('{"http.requests_total", "status.code"="200", status_code="other"}'), [1]
    )
    assert in_text.query('{"größe_bucket", le="1.0"}') == [1]


def test_names_are_escaped_unless_the_scraper_allows_utf8_and_never_clash(name):
    pytest.importorskip("prometheus_client.validation", reason="this prometheus_client has no UTF-8 names")
    run_python(UTF8)

    def answer(accept):
        response = client(name).get("/metrics", headers={"Accept": accept})
        lines = [
            line for line in response.text.splitlines() if "requests" in line and not line.startswith("#")
        ]
        return response.content_type, [
            line.replace(name, "A").replace(name.replace("-", "_"), "A") for line in lines
        ]

    second = 'app_A_http_requests_total{application="A"} 2.0'
    plain = ['http_requests_total{application="A",status_code="other",status_code_="200"} 1.0', second]
    assert answer("text/plain") == (TEXT, plain)
    assert answer(f"{OPENMETRICS}; escaping=dots") == (f"{OPENMETRICS}; escaping=underscores", plain)
    assert answer("text/plain;version=1.0.0;escaping=allow-utf-8") == (
        "text/plain; version=1.0.0; charset=utf-8; escaping=allow-utf-8",
        ['{"http.requests_total",application="A","status.code"="200",status_code="other"} 1.0', second],
    )


def test_a_histogram_with_a_negative_bound_has_a_sum_only_where_the_format_allows_one(app, children):
    children.fork().run(own_metrics, [-3])

    openmetrics = client(app.name).get("/metrics", headers={"Accept": OPENMETRICS}).text
    [sizes] = [family for family in parse_openmetrics(openmetrics) if family.name == "sizes"]
    assert {sample.name for sample in sizes.samples} == {"sizes_bucket"}
    assert [each.value for each in scrape(app.name).samples if each.name == "sizes_sum"] == [-3]


def test_a_family_that_is_too_large_to_keep_is_written_the_same(app, monkeypatch):
    for number in range(1000):
        call(f"/{number}")

    def calls():
        return (
            client(app.name)
            .get("/metrics", headers={"Accept": PROTOBUF})
            .data.partition(b"forkmeter_worker_")[0][:-9]
        )

    kept = calls()
    monkeypatch.setattr(protobuf, "_MOST_KEPT", 1000)
    assert calls() == kept


def test_each_version_shows_for_as_long_as_it_has_live_workers(app, children):
    def deploy(version):
        forkmeter.configure(version=version)
        call("a")

    workers = [children.fork() for _ in range(3)]
    for worker, version in zip(workers, ('1.0 "β"', '1.0 "β"', "1.1"), strict=True):
        worker.run(deploy, version)
    assert scrape(app.name).by("version", "app_info") == {'1.0 "β"': 1, "1.1": 1}

    for worker in workers[:2]:
        worker.kill()
    assert scrape(app.name).by("version", "app_info") == {"1.1": 1}


def test_a_master_s_version_passes_to_its_workers_and_does_not_outlast_them(name, servers):
    env = {"FORKMETER_VERSION": "7", "KIND_OF_APP": "wsgi", "METERED": "explicit", "RECORDS_AT_IMPORT": "1"}
    server = servers.gunicorn("tests.apps.saturated:app", "--preload", env=env)
    eventually(lambda: (scrape(name).by("version", "app_info"), len(server.workers())), ({"7": 1}, 1))

    server.process.send_signal(signal.SIGSTOP)
    server.workers()[0].kill()
    eventually(lambda: scrape(name).by("version", "app_info"), {})
