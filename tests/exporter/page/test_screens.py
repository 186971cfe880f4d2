"""Each screen of the web page, in real headless Chromium."""

import sys
import time

import pytest
from playwright.sync_api import expect

import forkmeter.testing
from tests.support.calls import admitted, call, hold
from tests.support.processes import eventually
from tests.support.servers import BIN

MARKUP = '<img src=x onerror="window.broken=1"></td><script>window.broken=1</script>&amp;#\''


def request(app, resource, ms=10, times=1, code=200, inner="db", **arguments):
    for _ in range(times):
        with forkmeter.entry(resource, inbound=True, **arguments) as outer:
            with forkmeter.entry(inner):
                app.advance(ms=0.75 * ms)
            app.advance(ms=0.25 * ms)
            outer.response_code = code
            if code >= 500:
                outer.fail()


def cells(page, section, name):
    row = page.locator(f"#{section} tbody tr", has=page.get_by_text(name, exact=True))
    expect(row).to_be_visible()
    return dict(
        row.locator("td").evaluate_all(
            "all => all.map(td => [td.dataset.title, td.textContent.replace('\u00a0', ' ')])"
        )
    )


def names(page, section):
    return page.locator(f"#{section} tbody th .name")


def test_it_says_what_is_wrong_and_leads_to_why(app, servers, children, visit):
    forkmeter.load_rules("quota", [{"name": "api", "resources": "/pay", "limit": "8/hour"}])
    request(app, "/slow", 1150, times=2), request(app, "/slow", 100, times=8), request(app, "/slow", times=90)
    (
        request(app, "/pay", times=4, origin="ios", key="ann"),
        request(app, "/pay", times=4, code=502, origin="web", key="ann"),
    )
    admitted("/pay", 5, inbound=True, origin="web", key="ann")
    request(app, "/quick", 1)
    (killed := children.fork()).run(lambda: hold("/pay", inbound=True, origin="web"))
    killed.kill()
    hold("/report", inbound=True)
    app.advance(seconds=12)
    page = visit(servers.collector("--app", app.name))

    expect(page.locator("#apps .state")).to_have_text(["stuck", "failing"])
    expect(names(page, "endpoints")).to_have_text(["/report", "/pay", "/slow", "/quick"])
    assert {"p50": "9.91 ms", "p95": "98.5 ms", "p99": "1.16 s"}.items() < cells(
        page, "endpoints", "/slow"
    ).items()
    assert {"Errors": "4", "Abandoned": "1", "Refused": "5"}.items() < cells(
        page, "endpoints", "/pay"
    ).items()
    page.locator("#endpoints").get_by_role("link", name="p99").click()
    expect(names(page, "endpoints")).to_have_text(["/slow", "/pay", "/quick", "/report"])
    page.locator("#endpoints").get_by_role("link", name="p99").click()
    expect(names(page, "endpoints").first).to_have_text("/quick")

    page.locator("#findings").get_by_role("link", name="/pay").click()
    assert cells(page, "breakdown", "db") == {
        "Calls a request": "1", "Errors": "0", "Time a request": "7.5 ms", "Share of its time": "75%",
    }  # fmt: skip
    expect(page.locator("#codes tbody th")).to_have_text(["200", "502", "abandoned"])
    assert [cells(page, "callers", each)["Errors"] for each in ("ios", "web")] == ["0", "4"]
    expect(page.locator("#distribution canvas")).to_be_visible()
    expect(page.locator("#rules")).to_contain_text("gets 8 calls an hour to /pay.")
    expect(page.locator("#rules .refused").first).to_contain_text("digest:")

    page.locator("#breakdown").get_by_role("link", name="db").click()
    expect(names(page, "users")).to_have_text(["/slow", "/pay", "/quick"])
    page.get_by_role("link", name="Workers", exact=True).click()
    expect(page.locator("#workers .age.bad")).to_have_text("12\u00a0s")


@pytest.mark.long
def test_a_deploy_is_marked_and_compared_and_the_cursor_gives_figures(app, servers, visit):
    def wait_for(calls):
        app.advance(seconds=20)
        expect(page.locator("#endpoints td[data-title=Calls]").first).to_have_text(str(calls))

    forkmeter.configure(version="1.0")
    request(app, "/orders", times=20)
    page = visit(servers.collector("--app", app.name))
    wait_for(20)
    forkmeter.configure(version="1.1")
    request(app, "/orders")
    wait_for(21)
    request(app, "/orders", 80, times=15), request(app, "/orders", 80, times=5, code=500)
    wait_for(41)

    traffic = page.locator("figure", has_text="Traffic")
    traffic.locator(".u-over").hover(
        position={"x": traffic.locator(".u-over").bounding_box()["width"] - 2, "y": 60}
    )
    expect(traffic.locator(".u-legend .u-value").nth(1)).to_contain_text("/s")
    traffic.locator(".deploy", has_text="1.1").click()
    changed = cells(page, "comparison", "/orders")
    assert (changed["Failed or abandoned"], changed["p50"].replace("\u00a0", " ")) == (
        "0% → 25%",
        "9.91 ms → 79.3 ms",
    )
    expect(page.locator("#comparison tbody tr").nth(1).locator(".badge")).to_have_text(
        ["fails more", "8\u00d7 slower"]
    )


def test_each_rule_is_in_words_and_names_stay_text_on_every_screen(live_app, servers, visit, tmp_path):
    forkmeter.configure(version=MARKUP)
    forkmeter.load_rules("flow", [{"resource": MARKUP, "count": 0, "limitApp": MARKUP, "dryRun": True}])
    forkmeter.load_rules("degrade", [{"resource": "pay", "grade": 2, "count": 1, "timeWindow": 600}])
    with forkmeter.context(MARKUP, origin=MARKUP):
        with forkmeter.entry(MARKUP, request_code="<b>", inbound=True) as outer:
            assert admitted("pay", 9, fail=True) == 5
            outer.response_code = "<img>"
        hold(MARKUP)
    page = visit(servers.collector("--app", live_app.name), "view=rules")

    rules = page.locator(".rule")
    expect(rules.nth(0)).to_contain_text("Calls to pay are stopped for 600 s when over 1 of them fail.")
    expect(rules.nth(0)).to_contain_text("pay is open.")
    expect(rules.nth(1)).to_contain_text(f"The caller {MARKUP} gets 0 calls a second to {MARKUP}.")
    expect(rules.nth(1).locator("dt").first).to_contain_text("Would refuse")
    expect(rules.nth(1).locator("dd").last).to_have_text("2")
    for tab, section in ("Workers", "workers"), ("Deploys", "deploys"), ("Overview", "endpoints"):
        page.get_by_role("link", name=tab, exact=True).click()
        expect(page.locator(f"#{section}")).to_contain_text(MARKUP)
    page.locator("#endpoints tbody a").click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(names(page, "callers")).to_have_text([MARKUP])
    assert page.evaluate("[window.broken, document.images.length, document.scripts.length]") == [None, 0, 1]

    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_with_no_calls_it_says_how_to_make_one_and_then_shows_it(name, servers, visit):
    page = visit(servers.collector("--app", name))
    expect(page.locator("#empty")).to_be_visible()

    servers.start("sh", "-c", page.inner_text("#example").replace("python", sys.executable))

    expect(names(page, "dependencies")).to_have_text(["hello"])


def test_a_long_range_with_no_history_is_a_gap_that_says_why(app, servers, visit):
    request(app, "/orders")
    page = visit(servers.collector("--app", app.name), "range=6h")

    expect(page.locator(".notice")).to_contain_text("start it with --history")
    expect(page.locator("figcaption")).to_contain_text(["no figures", "no figures"])
    assert set(cells(page, "endpoints", "/orders").values()) <= {"\u2013", "0"}
    assert cells(page, "endpoints", "/orders")["Calls"] == "\u2013"


@pytest.fixture
def large_app():
    with forkmeter.testing.App(max_series=120_000) as app:
        yield app


@pytest.mark.long
def test_with_100_000_series_it_shows_those_that_matter_and_finds_the_rest(large_app, servers, visit):
    app = large_app
    for number in range(100_000):
        call(f"/route/{number}", inbound=True)
    hold("/route/99998", inbound=True), admitted("/route/7776", 3, fail=True, inbound=True)
    app.advance(seconds=12)
    page = visit(servers.collector("--app", app.name))

    expect(page.locator("#endpoints")).to_contain_text("and 99,900 more")
    assert names(page, "endpoints").all_inner_texts()[:2] == ["/route/99998", "/route/7776"]
    page.fill("#filter", "ROUTE/42424")
    expect(names(page, "endpoints")).to_have_text(["/route/42424"])


@pytest.mark.long
@pytest.mark.endurance
def test_the_page_leads_to_each_of_the_demos_incidents_within_three_clicks(name, servers, visit):
    demo = servers.start(BIN / "forkmeter", "demo", "--app", name, "--listen=127.0.0.1:0")
    servers.callback(demo.process.wait), servers.callback(demo.process.terminate)
    demo.port, began = int(demo.wait_for(r"web page +http://127.0.0.1:(\d+)")[1]), time.monotonic()
    page = visit(demo)
    findings = page.locator("#findings")

    findings.get_by_role("link", name="See whose").click(timeout=60_000)
    digest = f"digest:{forkmeter._native.key_digest('key-of-partner-a'):016x}"
    expect(page.locator(".rule", has_text="partners").locator(".refused li").first).to_contain_text(digest)

    page.go_back()
    eventually(lambda: time.monotonic() - began > 50)
    findings.get_by_role("link", name="Compare before and after").click()
    expect(page.locator("#comparison tbody tr").nth(1).locator("th")).to_contain_text(
        "/orders/<int:id>fails more"
    )

    page.go_back()
    findings.get_by_role("link", name="/delivery").click(timeout=60_000)
    expect(page.locator("#breakdown tbody th").first).to_contain_text("\u00d7 slower")
    expect(names(page, "breakdown").first).to_contain_text("http 127.0.0.1")
