"""forkmeter.prometheus.install() under libraries that know nothing of it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.metrics import Scrape
from tests.support.processes import eventually


def counters(text):
    text = "\n".join(line for line in text.splitlines() if line.startswith(("django_", "flask_")))
    return {
        (
            sample.name,
            *sorted(item for item in sample.labels.items() if item[0] != "application"),
        ): sample.value
        for sample in Scrape(text).samples
        if sample.name.endswith(("_total", "_count", "_bucket"))
    }


@pytest.mark.parametrize(
    "server", [pytest.param("gunicorn --max-requests=200", marks=pytest.mark.long), "uwsgi --master"]
)
@pytest.mark.parametrize(
    ("framework", "total"),
    [
        ("flask", ("flask_http_request_total", ("method", "GET"), ("status", "200"))),
        (
            "django",
            (
                "django_http_requests_total_by_view_transport_method_total",
                ("method", "GET"),
                ("transport", "http"),
                ("view", "orders"),
            ),
        ),
    ],
    ids=["flask", "django"],
)
def test_totals_are_exact_and_no_counter_falls_in_200_scrapes_under_load(
    name, servers, server, framework, total
):
    start, *options = server.split()
    site = getattr(servers, start)(f"tests.apps.third_party:make_{framework}()", "--workers=3", *options)
    collector, served, scraping = servers.collector(), 0, True

    def load():
        nonlocal served
        while scraping:
            served += len(site.load("/orders", 30, callers=3))

    with ThreadPoolExecutor(1) as pool:
        loading, last = pool.submit(load), {}
        try:
            eventually(lambda: served > 0 or loading.done())
            for number in range(200):
                # The library's own /metrics, from whichever worker answers, must agree with the collector.
                now = counters((site if number % 4 == 3 else collector).get("/metrics"))
                assert all(now[key] >= value for key, value in last.items())
                last = now
        finally:
            scraping = False
        loading.result()

    assert 0 < last[total] <= served == counters(collector.get("/metrics"))[total]
