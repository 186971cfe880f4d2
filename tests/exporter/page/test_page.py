"""The web page, in real headless Chromium."""

import sys

import pytest
from playwright.sync_api import expect, sync_playwright
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.test import Client

import forkmeter
from forkmeter_exporter import make_wsgi_app
from tests.support.calls import admitted, call, hold
from tests.support.metrics import client
from tests.support.percentiles import assert_percentiles, last
from tests.support.processes import DEADLINE
from tests.support.tools import tool

MARKUP = '<img src=x onerror="window.broken=1"></td><script>window.broken=1</script>&amp;#\''
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture
def visit():
    """Opens a collector's page. It must raise no error, and ask nothing of another host or by another method."""
    expect.set_options(timeout=DEADLINE * 1000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=tool("chromium"), args=QUIET) as browser,
    ):
        page, faults = browser.new_page(viewport={"width": 1300, "height": 800}), []
        page.on("pageerror", faults.append)

        def visit(collector):
            home = f"http://127.0.0.1:{collector.port}/"
            page.on("request", lambda r: (r.method == "GET" and r.url.startswith(home)) or faults.append(r))
            page.goto(home)
            return page

        yield visit
        assert faults == []


def test_it_shows_the_tree_and_drills_down_with_names_as_text(live_app, servers, visit, tmp_path):
    forkmeter.load_rules("flow", [{"resource": MARKUP, "count": 2, "limitApp": MARKUP}])
    forkmeter.load_rules("degrade", [{"resource": "pay", "grade": 2, "count": 1, "timeWindow": 600}])
    with forkmeter.context(MARKUP, origin=MARKUP):
        with forkmeter.entry(MARKUP, request_code="<b>", inbound=True):
            assert admitted("pay", 9, fail=True) < 9
        hold(MARKUP)
    page = visit(
        servers.collector("--app", live_app.name, "--history", tmp_path / "h.db", "--history-interval=1")
    )

    expect(page.locator("#tree td.name")).to_have_text([MARKUP, MARKUP, "pay"])
    expect(page.locator("#tree tr", has_text="pay").locator("path.bad")).not_to_have_attribute("d", "")
    expect(page.locator("#workers")).to_contain_text(MARKUP)
    expect(page.locator("#rules tr", has_text="degrade").locator(".bad")).to_have_text("open")
    page.locator("#tree a").first.click()
    expect(page.locator("#resource")).to_have_text(MARKUP)
    expect(page.locator("#origins td.name")).to_have_text([MARKUP])
    expect(page.locator("#codes")).to_contain_text("<b>")
    expect(page.locator("#history")).to_contain_text("1 calls, 0 failed")
    assert page.evaluate("[window.broken, document.images.length, document.scripts.length]") == [None, 0, 1]

    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_with_no_data_it_says_how_to_send_some_and_then_follows_the_apps(name, servers, visit):
    collector = servers.collector("--app", name, "--app", f"{name}-b", env={"FORKMETER_READ_TOKEN": "secret"})
    page = visit(collector)
    page.fill("#token", "secret")
    page.press("#token", "Enter")
    expect(page.locator("#empty")).to_be_visible()

    servers.start("sh", "-c", page.inner_text("#example").replace("python", sys.executable))
    expect(page.locator("#tree a")).to_have_text(["hello"])
    forkmeter.configure(app=f"{name}-b")
    call("other")
    page.select_option("#app", f"{name}-b")
    expect(page.locator("#tree a")).to_have_text(["other"])

    collector.kill()
    expect(page.locator("#trouble")).to_contain_text("these figures are old")


@pytest.mark.long
def test_with_ten_thousand_series_it_draws_those_that_matter_and_finds_the_rest(app, servers, visit):
    for number in range(10_000):
        call(f"route-{number}", 1 + (number % 2))
    hold("route-9998")
    admitted("route-7776", fail=True)
    app.advance(seconds=2)
    page = visit(servers.collector("--app", app.name))

    expect(page.locator("#tree p")).to_contain_text("9,801 more")
    assert {"route-9998", "route-7776"} < set(page.locator("#tree a").all_inner_texts())
    expect(page.locator("#tree .entrance td").nth(2)).to_have_text("15,001")
    page.fill("#filter", "ROUTE-4242")
    expect(page.locator("#tree a")).to_have_text(["route-4242"])


def test_it_can_be_mounted_under_a_path(app):
    web = Client(DispatcherMiddleware(None, {"/meter": make_wsgi_app([app.name], read_token="t")}))

    assert web.get("/meter").location == "/meter/"
    assert [web.get(f"/meter/{path}").status_code for path in ("", "page/page.js", "page/data")] == [
        200,
        200,
        401,
    ]


def test_percentiles_are_of_the_time_that_the_page_states(app):
    web, ends = client(app.name), []
    last(5)
    first = web.get("/page/data").json
    assert (first["percentile_seconds"], first["tree"]["rows"][1]["p50_ms"]) == (0, None)

    for step in range(100):
        last(seconds := 0.01 * 1.04**step)
        ends.append((app.now_ms, seconds))
        app.advance(seconds=2)
        data = web.get("/page/data?resource=a").json
        since = app.now_ms - 1000 * data["percentile_seconds"]
        for row in (*data["tree"]["rows"], *data["origins"]["rows"], *data["codes"]["rows"]):
            assert_percentiles(row, [seconds for end, seconds in ends if end > since])
        assert min(2 * step, 25) < data["percentile_seconds"] < 60


def test_it_shows_the_percentiles_and_their_time(app, servers, visit):
    last(5)
    page = visit(servers.collector("--app", app.name))
    expect(page.locator("#window")).to_contain_text("from now on")
    page.check("#pause")

    for seconds in [0.01] * 90 + [0.1] * 8 + [1.15] * 2:
        last(seconds)
    page.uncheck("#pause")

    expect(page.locator("#window")).to_have_text("p50, p95 and p99 are of the last 4 s.")
    cells = (page.locator("#tree tr").nth(at).locator("th, td").all_inner_texts() for at in (0, 2))
    shown = dict(zip(*cells, strict=True))
    assert [shown[name] for name in ("p50", "p95", "p99")] == ["9.91 ms", "98.5 ms", "1.16 s"]
