"""A rolling upgrade from the first release under gunicorn, with load, scrapes and history going on throughout."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import first_release
from tests.support.history import history
from tests.support.processes import eventually
from tests.support.servers import cli

APP = "tests.apps.plain:app"


@pytest.mark.long
def test_no_call_is_lost_no_total_falls_and_the_operators_rule_binds_both(name, servers, tmp_path):
    def gunicorn(**options):
        return servers.gunicorn(APP, "--workers=2", "--max-requests=200", **options)

    def serve(*sites):
        for site in sites:
            answers.update(site.request("/orders").status for _ in range(300))
            assert site.request("/shut").status == 429

    def are_mixed(*sites):
        for site in sites:
            site.get("/")  # a recycled worker joins with its first request
        return collector.scrape().total("degraded", reason="mixed_releases")

    def keep_scraping():
        totals = []
        while not done.is_set():
            metrics = collector.scrape()
            totals.append([metrics.total(each) for each in ("calls_total", "call_duration_seconds_count")])
        return totals

    answers, done = Counter(), threading.Event()
    (rules := tmp_path / "rules.json").write_text('{"flow": [{"resource": "/shut", "count": 0}]}')
    old = gunicorn(env=first_release.environment())
    answers[old.request("/orders").status] += 1
    collector = servers.collector(
        "--app", name, "--history", file := tmp_path / "history.db", "--history-interval=1"
    )
    eventually(lambda: collector.scrape().total("history_up", job_name="record"))
    assert cli("rules", "load", rules).returncode == 0

    with ThreadPoolExecutor() as pool:
        scrapes = pool.submit(keep_scraping)
        try:
            serve(old)
            new = gunicorn()
            serve(new, old, new)
            eventually(lambda: are_mixed(old, new))
            old.process.terminate()
            old.process.wait()
            eventually(lambda: serve(new) or first_release.path_of(name).exists(), False)
            serve(new)
        finally:
            done.set()

    for column in zip(*scrapes.result(), strict=True):
        assert list(column) == sorted(column)
    calls = answers[200]
    assert set(answers) == {200}
    eventually(lambda: collector.scrape().total("calls_total", resource="/orders"), calls)
    assert collector.scrape().total("degraded") == 0
    query = "query", file, "--since=10m", "--resource=/orders", "--json"
    eventually(lambda: [row["calls"] for row in history(*query)], [calls])
