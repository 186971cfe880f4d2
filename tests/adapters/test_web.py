"""What every web framework's adapter must do, each through the real framework."""

import io

import pytest

import forkmeter
from tests.adapters.sites import SITES
from tests.support.metrics import scrape


@pytest.fixture(params=SITES)
def site(request):
    return SITES[request.param]


def test_the_resource_is_the_whole_template_and_nested_entries_hang_under_it(app, site):
    with forkmeter.entry("left open by the server"):
        assert site.request("/shop/orders/7", root="/api", headers={"X-Caller": "mobile"}).body == b"order 7"

    route = f"/api/shop/orders/{site.id}"
    assert app.parents("web") == {route: None, "db.query": route}
    assert app.figures(route, origin="mobile", request_code="GET", inbound=True) == (
        forkmeter.testing.Figures(1, 0, 0, 0, 0, 0, 7, 0, {"200": 1})
    )
    assert app.figures("db.query", origin="mobile").calls == 1


def test_ten_thousand_ids_paths_and_methods_make_one_series_each(app, site):
    many = 500 if site is SITES["django-async"] else 10_000  # slow there, and the same code as under WSGI
    site.flood([(f"/shop/orders/{number}", "GET") for number in range(many)])
    site.flood([(f"/nowhere/{number}", f"M{number}") for number in range(many)])

    assert app.figures(f"/shop/orders/{site.id}", origin="unknown").calls == many
    assert app.figures("<unmatched>", request_code="_OTHER").response_codes == {"404": many}
    assert scrape(app.name).total("series") == 3


def test_an_excluded_path_is_served_and_not_counted(app, site):
    assert site.request("/healthz", root="/api").status == 200
    assert app.figures().calls == 0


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


def test_detailed_mode_adds_the_headers(app, site):
    forkmeter.configure(detailed_traffic_size=True)
    answer = site.request("/shop/orders/7", headers={"X-Caller": "mobile"})

    sent = io.StringIO()
    sent.writelines(f"{name}: {value}\r\n" for name, value in answer.headers)
    assert app.figures().received == len("Host: localhost\r\nX-Caller: mobile\r\n")
    assert app.figures().sent == sent.tell() + len(answer.body)
