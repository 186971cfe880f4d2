import gzip

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse_openmetrics

import forkmeter
from forkmeter_exporter import Collector
from tests.support.calls import call
from tests.support.metrics import Scrape, client, scrape
from tests.support.processes import eventually
from tests.support.servers import promtool_complaints

OPENMETRICS = "application/openmetrics-text"
AWKWARD = ['say "hi"', "a\nb 1\n", "back\\slash\\", "\\n", "🛒", "%s %d {}", "nul\0", "a\rb\u2028c", "# EOF"]


def record_awkward_names():
    for name in [*AWKWARD, "lone \ud800", "x" * 10_000, "x" * 10_001, "a" + "🛒" * 2500]:
        with forkmeter.context(name), forkmeter.entry(name, origin=name, request_code=name) as entry:
            entry.response_code = name
    return len(AWKWARD) + 4


def test_each_metric_has_the_labels_of_the_contract(app):
    with forkmeter.entry("a", origin="o", request_code="GET", inbound=True) as entry:
        entry.response_code = 200

    labels = {
        sample.name.removeprefix("forkmeter_"): set(sample.labels) for sample in scrape(app.name).samples
    }

    whole, timed = {"application"}, {"application", "resource", "inbound", "request_code"}
    assert labels == {
        "calls_total": timed | {"origin", "response_code"},
        "errors_total": timed | {"origin"},
        "abandoned_total": timed | {"origin"},
        "traffic_bytes_total": timed | {"origin", "direction"},
        "call_duration_seconds_bucket": timed | {"le"},
        "call_duration_seconds_count": timed,
        "call_duration_seconds_sum": timed,
        **dict.fromkeys(["in_flight", "oldest_call_age_seconds"], timed - {"request_code"}),
        **dict.fromkeys(["endpoint_calls_total", "own_seconds_total"], whole | {"endpoint"}),
        "busy_seconds_total": whole,
        "degraded": whole | {"reason"},
        **dict.fromkeys(
            ["active_series", "overflowed_updates_total", "quota_keys", "quota_keys_limit"], whole
        ),
        **dict.fromkeys(["workers", "down", "series", "series_limit", "overflowed_calls_total"], whole),
        **dict.fromkeys(["segment_bytes", "segment_limit_bytes", "segment_readable", "switched_on"], whole),
        **dict.fromkeys(
            ["worker_cpu_seconds_total", "worker_resident_memory_bytes", "worker_open_fds"], whole | {"lane"}
        ),
    }


def test_a_histogram_adds_up_origins_and_contexts_and_its_bounds_are_inclusive(app):
    for origin, ms in [("a", 5), ("b", 5.001), ("b", 10_001)]:
        with forkmeter.context(f"context {ms}"), forkmeter.entry("r", origin=origin):
            app.advance(ms=ms)

    metrics = scrape(app.name)
    buckets = metrics.by("le", "call_duration_seconds_bucket")
    assert [buckets[bound] for bound in ("0.005", "0.01", "10.0", "+Inf")] == [1, 2, 2, 3]
    assert metrics.total("call_duration_seconds_count") == 3
    assert metrics.total("call_duration_seconds_sum") == 10.011001
    assert [sample.value for sample in metrics.matching("calls_total", origin="b")] == [2]


@pytest.mark.parametrize(
    ("accept", "content_type"),
    [
        ("", "text/plain; version=0.0.4"),
        ("*/*", "text/plain; version=0.0.4"),
        (
            f"{OPENMETRICS};version=1.0.0;escaping=allow-utf-8;q=0.6,text/plain;version=0.0.4;q=0.3",
            OPENMETRICS,
        ),
        (f"{OPENMETRICS};version=1.0.0;q=0.2,text/plain;version=0.0.4;q=0.9", "text/plain; version=0.0.4"),
        (f"{OPENMETRICS};version=2.0.0,application/vnd.google.protobuf", "text/plain; version=0.0.4"),
        (f"{OPENMETRICS};q=0", "text/plain; version=0.0.4"),
        (';;;q=x,"', "text/plain; version=0.0.4"),
    ],
)
def test_the_format_is_the_one_that_the_client_likes_best(app, accept, content_type):
    response = client(app.name).get("/metrics", headers={"Accept": accept})

    assert response.content_type.startswith(content_type)
    assert response.text.endswith("# EOF\n") == (content_type == OPENMETRICS)


def test_gzip_is_used_only_when_accepted(app):
    plain, zipped, refused = (
        client(app.name).get("/metrics", headers={"Accept-Encoding": encoding})
        for encoding in ("", "gzip", "gzip;q=0")
    )

    assert (zipped.content_encoding, gzip.decompress(zipped.data), refused.data) == (
        "gzip",
        plain.data,
        plain.data,
    )


def test_awkward_names_come_back_whole_or_cut_and_distinct_in_both_formats(app):
    count = record_awkward_names()

    resources = scrape(app.name).by("resource")
    openmetrics = client(app.name).get("/metrics", headers={"Accept": OPENMETRICS}).text
    [calls] = [family for family in parse_openmetrics(openmetrics) if family.name == "forkmeter_calls"]

    assert {sample.labels["resource"]: sample.value for sample in calls.samples} == resources
    assert (len(resources), set(resources.values())) == (count, {1})
    assert {*AWKWARD, r"lone \ud800"} < set(resources)
    assert max(len(resource.encode()) for resource in resources) == 256
    assert "\ufffd" not in openmetrics


def test_real_prometheus_takes_awkward_names(app, servers):
    count = record_awkward_names()
    collector = servers.collector("--app", app.name)
    prometheus = servers.prometheus(collector)

    assert not promtool_complaints(collector.get("/metrics"))
    eventually(lambda: prometheus.query("count(forkmeter_calls_total)"), [count])


def test_a_prometheus_client_registry_serves_the_same_samples(app, children):
    worker = children.fork()
    worker.run(record_awkward_names)
    worker.kill()
    registry = CollectorRegistry()
    registry.register(Collector([app.name]))

    assert Scrape(generate_latest(registry).decode()).samples == scrape(app.name).samples


def test_a_named_app_with_no_segment_is_reported_once_and_served_when_it_comes(name, caplog):
    web = client(name)
    assert [Scrape(web.get("/metrics").text).by("application", "segment_readable") for _ in "12"] == [
        {name: 0}
    ] * 2
    assert len(caplog.records) == 1
    assert "has recorded nothing yet" in web.get("/healthz").text

    call("a")
    assert (Scrape(web.get("/metrics").text).total("calls_total"), web.get("/healthz").text) == (1, "ok\n")
