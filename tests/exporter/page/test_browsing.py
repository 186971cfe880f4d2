"""What a browser and its user do to the page, in real headless Chromium."""

import re
import signal
import time

import pytest
from playwright.sync_api import expect

import forkmeter
from tests.support.calls import call

HEBREW = "/\u05d4\u05d6\u05de\u05e0\u05d5\u05ea/12"


def names(page, section="endpoints"):
    return page.locator(f"#{section} tbody th .name")


@pytest.mark.long
def test_the_address_has_the_view_and_back_undoes_one_step(name, servers, visit):
    for app, resources in (name, ["/first"]), (f"{name}-b", ["/orders", "/users"]):
        forkmeter.configure(app=app)
        for resource in resources:
            call(resource, inbound=True)
    collector = servers.collector("--app", name, "--app", f"{name}-b")
    page = visit(collector)

    def shows(page, app, range, filter, resources):
        expect(names(page)).to_have_text(resources)
        assert [page.input_value(each) for each in ("#app", "#range", "#filter")] == [app, range, filter]
        assert app in page.title()

    shows(page, name, "15m", "", ["/first"])
    page.select_option("#app", f"{name}-b")
    page.select_option("#range", "5m")
    page.locator("#filter").press_sequentially("user")
    shows(page, f"{name}-b", "5m", "user", ["/users"])
    shows(visit(collector, page.url.partition("#")[2]), f"{name}-b", "5m", "user", ["/users"])

    page.go_back()
    expect(page.locator("#filter")).to_have_value("")
    expect(names(page)).to_have_count(2)
    page.go_back()
    expect(page.locator("#range")).to_have_value("15m")
    page.go_back()
    shows(page, name, "15m", "", ["/first"])


@pytest.mark.long
def test_it_says_that_figures_are_old_while_text_is_selected_or_the_collector_is_stopped(
    live_app, servers, visit
):
    call("/orders", inbound=True)
    collector = servers.collector("--app", live_app.name)
    page = visit(collector)
    calls, age = page.locator("#endpoints td[data-title=Calls]"), page.locator("#age")

    calls.select_text()
    call("/orders", inbound=True)
    expect(age).to_contain_text("Paused while text is selected")
    assert page.evaluate("String(getSelection())") == "1"
    page.evaluate("getSelection().removeAllRanges()")
    expect(calls).to_have_text("2")
    expect(age).to_be_empty()

    collector.process.send_signal(signal.SIGSTOP)
    expect(age).to_have_text(
        re.compile(r"The collector does not answer\. These figures are \d+.s old\."), timeout=20_000
    )
    expect(page.locator("main")).to_have_class("stale")
    collector.process.send_signal(signal.SIGCONT)
    expect(age).to_be_empty()


def test_a_browser_whose_clock_is_off_shows_the_same(app, servers, visit):
    call("/orders", 7, inbound=True)
    app.advance(seconds=30)
    collector, seen = servers.collector("--app", app.name), []
    for minutes in (0, -10, 10):
        page = visit(
            collector,
            "range=1m",
            before=lambda page, by=60 * minutes: page.clock.set_system_time(time.time() + by),
        )
        expect(page.locator("#endpoints td[data-title=Calls]")).to_have_text("7")
        seen.append(
            (page.inner_text("main"), page.locator("canvas").first.evaluate("each => each.toDataURL()"))
        )
        assert page.inner_text("#age") == ""

    assert seen[0] == seen[1] == seen[2]


@pytest.mark.long
def test_a_wrong_token_is_asked_for_again_and_the_links_open_with_the_right_one(app, servers, visit):
    call("/orders", inbound=True)
    page = visit(servers.collector("--app", app.name, env={"FORKMETER_READ_TOKEN": "secret"}))
    for wrong in "\u043f\u0430\u0440\u043e\u043b\u044c", "guess":
        page.fill("#token", wrong)
        page.press("#token", "Enter")
        expect(page.locator("#login")).to_contain_text("That token was refused")
    page.reload()
    page.fill("#token", " secret ")
    page.press("#token", "Enter")

    for link, text in (
        ("Metrics", "forkmeter_calls_total"),
        ("Commands", "getRules"),
        ("Call tree", "--/orders"),
    ):
        expect(names(page)).to_have_text(["/orders"])
        page.get_by_role("link", name=link).click()
        expect(page.locator("body")).to_contain_text(text)
        page.go_back()


def test_a_filter_keeps_a_parents_children_and_minds_no_space(app, servers, visit):
    with forkmeter.entry("/orders", inbound=True), forkmeter.entry("load cart"):
        call("db")
    call("/users", inbound=True)
    page = visit(servers.collector("--app", app.name))

    page.fill("#filter", " Orders ")
    expect(names(page)).to_have_text(["/orders", "load cart", "db"])
    page.fill("#filter", "load  cart")
    expect(names(page, "dependencies")).to_have_text(["load cart", "db"])
    expect(page.locator("#endpoints")).to_contain_text("None matches")


# The boxes of text that reach past the screen, or past a box that cuts them off.
CUT_OFF = """() => [...document.querySelectorAll("main :is(td, th, dd, p, h1, h2, h3, li, .name)")].filter((each) => {
    const box = each.getBoundingClientRect(), card = each.closest(".card")?.getBoundingClientRect();
    const spills = each.clientWidth && each.scrollWidth > each.clientWidth + 1;
    return box.width && (spills || box.right > Math.min(innerWidth, card?.right ?? Infinity) || box.left < 0);
}).map((each) => each.textContent)"""


@pytest.mark.parametrize("width", [320, 800])
def test_on_a_phone_long_rules_large_numbers_and_right_to_left_names_are_legible(app, servers, visit, width):
    long = "/" + "x" * 200
    forkmeter.load_rules("authority", [{"resource": long, "limitApp": ",".join(["y" * 90, HEBREW] * 20)}])
    for resource in HEBREW, long, "/\u202ereversed":
        with (
            forkmeter.entry(resource, inbound=True, count=98_765, origin=HEBREW) as request,
            forkmeter.entry(long[1:]),
        ):
            app.advance(seconds=12.3), request.fail()
        call(resource, inbound=True, origin=HEBREW, count=99_999)
    hold = forkmeter.entry(long, inbound=True, origin=HEBREW)
    collector = servers.collector("--app", app.name)
    page = visit(collector, width=width)

    for place, section in (
        ("", "endpoints"),
        ("view=rules", "rules"),
        ("view=workers", "workers"),
        (f"view=endpoint&name={long}", "callers"),
    ):
        page.evaluate("place => { location.hash = place; }", f"app={app.name}&{place}")
        expect(page.locator(f"#{section} .name").first).to_be_visible()
        assert (page.evaluate(CUT_OFF), page.evaluate("document.documentElement.scrollWidth")) == ([], width)
        for row in page.locator(f"#{section} tbody tr").all():
            boxes = [cell.bounding_box() for cell in row.locator("th, td").all()]
            assert boxes == sorted(boxes, key=lambda box: (round(box["y"] / 8), box["x"]))
    hold.exit()


@pytest.mark.long
def test_focus_stays_while_rows_change_places(app, servers, visit):
    def spend(resource, seconds):
        with forkmeter.entry(resource, inbound=True):
            app.advance(seconds=seconds)

    for seconds, resource in enumerate(["/a", "/b", "/c"], 1):
        spend(resource, seconds)
    page = visit(servers.collector("--app", app.name))
    expect(names(page)).to_have_text(["/c", "/b", "/a"])
    page.locator("#endpoints tbody a").first.focus()
    page.keyboard.press("Tab")

    for resource, order in ("/b", ["/b", "/c", "/a"]), ("/a", ["/a", "/b", "/c"]), ("/c", ["/c", "/a", "/b"]):
        spend(resource, {"/b": 4, "/a": 6, "/c": 8}[resource])
        expect(names(page)).to_have_text(order)
        assert page.evaluate("document.activeElement.textContent") == "/b"
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("/b")
