"""What every web framework's adapter must do, each through the real framework."""

import asyncio
import io
import time

import pytest

import forkmeter
from tests.adapters.plain_sites import PLAIN, plain, wrapped
from tests.adapters.sites import OPTIONS, SITES, AsgiSite
from tests.support.metrics import exemplars, scrape
from tests.support.processes import DEADLINE

WAYS = [
    *(f"{framework} adapter" for framework in SITES),
    *(f"{framework} automatic" for framework in PLAIN),
    *(f"{framework} wrapped" for framework in PLAIN if framework not in ("starlette", "fastapi")),
]


@pytest.fixture(params=WAYS)
def site(request):
    framework, way = request.param.split()
    if way == "automatic" or (way == "wrapped" and framework in SITES):  # or these would have one name
        request.getfixturevalue("automatic")
    if way == "automatic":
        site = plain(framework)
    else:
        site = SITES[framework] if way == "adapter" else wrapped(framework, **OPTIONS)
    site.has_options = way != "automatic"
    return site


def test_the_resource_is_the_whole_template_and_nested_entries_hang_under_it(app, site):
    with forkmeter.entry("left open by the server"):
        assert site.request("/shop/orders/7", root="/api", headers={"X-Caller": "mobile"}).body == b"order 7"

    route = f"/api/shop/orders/{site.id}"
    assert app.parents("web") == {route: None, "db.query": route}
    origin = "mobile" if site.has_options else ""
    assert app.figures(route, origin=origin, request_code="GET", inbound=True) == (
        forkmeter.testing.Figures(1, 0, 0, 0, 0, 0, 7, 0, {"200": 1})
    )
    assert app.figures("db.query", origin=origin).calls == 1


def test_many_ids_paths_and_methods_make_one_series_each(app, site):
    many = 30
    site.flood([(f"/shop/orders/{number}", "GET") for number in range(many)])
    site.flood([(f"/nowhere/{number}", f"M{number}") for number in range(many)])

    assert app.figures(f"/shop/orders/{site.id}").calls == many
    assert app.figures("<unmatched>", request_code="_OTHER").response_codes == {"404": many}
    assert scrape(app.name).total("series") == 3


def test_a_sampled_traceparent_goes_with_the_request_and_its_inner_calls(app, site):
    trace, span = "4bf9" * 8, "00f0" * 4
    site.request("/shop/orders/7", headers={"traceparent": f"00-{trace}-{span}-01"})
    site.request("/shop/orders/7", headers={"traceparent": f"00-{'1' * 32}-{span}-00"})

    assert {resource: each.labels for (resource, _), each in exemplars(app.name).items()} == {
        resource: {"trace_id": trace, "span_id": span} for resource in (f"/shop/orders/{site.id}", "db.query")
    }


def test_queue_time_counts_once_and_only_a_stream_has_a_first_byte(app, site):
    stamp = {"X-Request-Start": f"t={time.time() - 100:.3f}"}
    site.request("/shop/orders/7", headers=stamp)
    site.request("/nowhere", headers=stamp)
    site.request("/healthz", headers=stamp if site.has_options else None)
    site.request("/stream", on_chunk=lambda chunk: app.advance(ms=1000))

    figures = scrape(app.name)
    assert figures.total("queue_duration_seconds_count") == 2
    assert 199.99 < figures.total("queue_duration_seconds_sum") < 200 + 2 * DEADLINE
    assert figures.by("resource", "first_byte_seconds_count") == {"/stream": 1}
    assert figures.total("first_byte_seconds_sum") == 0


def test_an_excluded_path_is_served_and_not_counted(app, site):
    assert site.request("/healthz", root="/api").status == 200
    assert app.figures().calls == (0 if site.has_options else 1)


def test_an_exception_is_one_error_with_status_500(app, site):
    assert site.request("/crash").status == 500

    figures = app.figures("/crash")
    assert (figures.errors, figures.response_codes, figures.in_flight) == (1, {"500": 1}, 0)


@pytest.mark.parametrize("size", [10, 2**20 + 1])
def test_bytes_in_and_out(app, site, size):
    assert len(site.request("/echo", method="POST", body=bytes(size)).body) == size
    assert (app.figures().received, app.figures().sent) == (size, size)


def test_a_stream_is_timed_to_its_end_and_not_buffered(app, site):
    seen = []

    def on_chunk(chunk):
        seen.append(app.figures("chunk").calls)
        app.advance(ms=10)

    assert site.request("/stream", on_chunk=on_chunk).body == b"abcabcabc"

    assert (seen, app.parents("web")["chunk"]) == ([1, 2, 3], "/stream")
    assert (app.figures("/stream").sent, app.figures("/stream").seconds) == (9, 0.03)


def test_a_disconnect_in_mid_stream_exits_once_and_is_no_error(app, site):
    site.request("/stream", leave_after=1)

    figures = app.figures("/stream")
    assert (figures.calls, figures.errors, figures.abandoned, figures.in_flight) == (1, 0, 0, 0)


@pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")
def test_a_file_is_counted_and_keeps_the_servers_wrapper(app, site):
    answer = site.request("/file")

    assert (app.figures("/file").calls, app.figures("/file").sent) == (1, len(answer.body))
    assert answer.is_wrapped_file in (True, None)


@pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")
@pytest.mark.parametrize("path", ["/file", "/stream", "/shop/orders/1"])
def test_the_answer_to_head_has_no_bytes(app, site, path):
    site.request(path, "HEAD")
    figures = app.figures(inbound=True)
    assert (figures.calls, figures.in_flight, figures.sent) == (1, 0, 0)


def test_detailed_mode_adds_the_headers(app, site):
    forkmeter.configure(detailed_traffic_size=True)
    answer = site.request("/shop/orders/7", headers={"X-Caller": "mobile"})

    sent = io.StringIO()
    sent.writelines(f"{name}: {value}\r\n" for name, value in answer.headers)
    assert app.figures().received == len("Host: localhost\r\nX-Caller: mobile\r\n")
    assert app.figures().sent == sent.tell() + len(answer.body)


@pytest.mark.parametrize(
    ("kind", "rule", "status", "retry_after"),
    [
        ("flow", {"count": 1}, 429, "1"),
        ("flow", {"count": 0}, 429, None),
        ("authority", {"limitApp": "unknown", "strategy": 1}, 403, None),
        ("system", {"qps": 1}, 503, "1"),
        ("degrade", {"grade": 2, "count": 0, "timeWindow": 30, "minRequestAmount": 1}, 503, "30"),
    ],
)
def test_a_refused_request_gets_its_status_and_never_reaches_the_handler(
    app, site, kind, rule, status, retry_after
):
    if kind == "authority" and not site.has_options:
        pytest.skip("callers have no names")
    forkmeter.load_rules(kind, [{"resource": "/crash", **rule}])
    site.request("/crash")
    before = app.figures("fragile").calls, app.figures("/crash").blocked

    answer = site.request("/crash")

    assert (answer.status, {k.lower(): v for k, v in answer.headers}.get("retry-after")) == (
        status,
        retry_after,
    )
    assert (app.figures("fragile").calls, app.figures("/crash").blocked - 1) == before
    assert (scrape(app.name).by("kind", "blocked_total").keys(), app.figures().in_flight) == ({kind}, 0)


def test_a_refusal_inside_the_handler_is_answered_likewise_and_is_no_error(app, site):
    forkmeter.load_rules("flow", [{"resource": "fragile", "count": 0}])

    assert site.request("/crash").status == 429
    assert (app.figures("/crash").response_codes, app.figures().errors) == ({"429": 1}, 0)


def test_requests_for_no_route_can_be_limited_too(app, site):
    forkmeter.load_rules("flow", [{"resource": "<unmatched>", "count": 1}])

    assert [site.request("/nowhere").status for _ in range(2)] == [404, 429]


@pytest.mark.parametrize("site", [way for way in WAYS if PLAIN[way.split()[0]][1] is AsgiSite], indirect=True)
def test_queueing_requests_wait_their_turn_while_the_loop_runs(app, site):
    forkmeter.load_rules("flow", [{"resource": f"/shop/orders/{site.id}", "count": 10, "controlBehavior": 2}])

    async def main():
        requests = [asyncio.create_task(site.serve("/shop/orders/7")) for _ in range(7)]
        while sum(request.done() for request in requests) < 2:  # the first, and the one with no place
            await asyncio.sleep(0.001)
        assert app.figures("db.query").calls == 1
        app.advance(ms=500)
        return sorted(answer.status for answer in await asyncio.gather(*requests))

    assert asyncio.run(asyncio.wait_for(main(), DEADLINE)) == [200] * 6 + [429]
