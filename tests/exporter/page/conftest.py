import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.processes import DEADLINE
from tests.support.tools import tool

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture
def visit():
    """Opens a collector's page. It must raise no error, and ask nothing of another host or by another method."""
    expect.set_options(timeout=DEADLINE * 1000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=tool("chromium"), args=QUIET) as browser,
    ):
        faults = []

        def visit(collector, place="", *, width=1300, before=None):
            home = f"http://127.0.0.1:{collector.port}/"
            page = browser.new_page(viewport={"width": width, "height": 800})
            page.on("pageerror", faults.append)
            page.on(
                "console", lambda message: "Content Security" in message.text and faults.append(message.text)
            )
            page.on(
                "request",
                lambda r: (
                    (r.method == "GET" and r.url.removeprefix("blob:").startswith(home)) or faults.append(r)
                ),
            )
            if before:
                before(page)
            page.goto(f"{home}#{place}")
            return page

        yield visit
        assert faults == []
