"""Every way that gunicorn and uWSGI run workers, with no hook or flag for forkmeter's sake."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException

import pytest

from tests.apps import plain
from tests.support.metrics import scrape
from tests.support.processes import NOBODY, eventually
from tests.support.tools import need_root

APP = "tests.apps.plain:app"
PRELOAD = {"RECORD_AT_IMPORT": "1"}


def assert_exactly(name, requests):
    def counted():
        metrics = scrape(name)
        calls = [metrics.total("calls_total", resource=resource) for resource in ("/orders", "db.query")]
        return calls, metrics.total("in_flight"), metrics.total("abandoned_total")

    eventually(counted, ([requests, requests], 0, 0))


@pytest.mark.parametrize("preload", [[], ["--preload"]], ids=["lazy", "preload"])
@pytest.mark.parametrize("kind", ["sync", "gthread", "gevent"])
def test_gunicorn_worker_classes(name, servers, kind, preload):
    threads = ["--threads=4"] if kind == "gthread" else []
    servers.gunicorn(APP, "--workers=3", f"--worker-class={kind}", *threads, *preload, env=PRELOAD).load(
        "/orders", 500
    )

    assert_exactly(name, 500)


def test_gunicorn_recycling(name, servers):
    pids = servers.gunicorn(APP, "--workers=2", "--preload", "--max-requests=20").load("/orders", 500)

    assert len(set(pids)) >= 25
    assert_exactly(name, 500)
    assert set(scrape(name).by("lane", "worker_open_fds")) <= {"0", "1"}


def load_until_new_workers_answer(server, change):
    """Returns how many requests were served, the change included."""
    before = server.load("/orders", 100)
    old = {str(worker.pid) for worker in server.workers()} | set(before)
    served = len(before)

    def only_new_answer():
        nonlocal served
        served += 20
        return old.isdisjoint(server.load("/orders", 20))

    change()
    eventually(only_new_answer)
    return served


def test_gunicorn_hup(name, servers):
    gunicorn = servers.gunicorn(APP, "--workers=2")

    assert_exactly(
        name, load_until_new_workers_answer(gunicorn, lambda: gunicorn.process.send_signal(signal.SIGHUP))
    )


def test_gunicorn_usr2(name, servers):
    gunicorn = servers.gunicorn(APP, "--workers=2", "--preload", env=PRELOAD)

    def upgrade():
        gunicorn.process.send_signal(signal.SIGUSR2)
        eventually(lambda: gunicorn.log.count("Booting worker"), 4)
        gunicorn.process.terminate()

    assert_exactly(name, load_until_new_workers_answer(gunicorn, upgrade))
    assert scrape(name).by("resource")["warm-up"] == 2


def test_gunicorn_drops_root_after_a_preload(name, servers):
    need_root()
    gunicorn = servers.gunicorn(
        APP, "--workers=2", "--preload", f"--user={NOBODY}", "--max-requests=50", env=PRELOAD
    )
    gunicorn.load("/orders", 290)

    assert_exactly(name, 290)
    eventually(lambda: {worker.uids().effective for worker in gunicorn.workers()}, {NOBODY})
    assert "forkmeter:" not in gunicorn.log


@pytest.mark.parametrize("options", ["", "--master", "--master --lazy-apps", "--master --threads=4"])
def test_uwsgi_modes(name, servers, options):
    servers.uwsgi(APP, "--processes=3", *options.split(), env=PRELOAD).load("/orders", 500)

    assert_exactly(name, 500)


def test_uwsgi_reload(name, servers):
    uwsgi = servers.uwsgi(APP, "--master", "--processes=2", env=PRELOAD)

    def reload():
        uwsgi.process.send_signal(signal.SIGHUP)
        eventually(lambda: uwsgi.log.count("spawned uWSGI worker"), 4)

    assert_exactly(name, load_until_new_workers_answer(uwsgi, reload))


@pytest.mark.parametrize("server", ["gunicorn --timeout=2", "uwsgi --master --harakiri=2"])
def test_a_timeout_shows_which_endpoint_it_killed(name, servers, server):
    start, *options = server.split()
    server = getattr(servers, start)(APP, *options)
    server.get("/orders")
    with suppress(OSError, HTTPException):
        server.request("/hang")
    server.get("/orders")

    metrics = scrape(name)
    assert metrics.by("resource", "abandoned_total") == {"/hang": 1, "db.query": 1, "/orders": 0}
    assert (metrics.total("in_flight"), metrics.by("resource")) == (0, {"/orders": 2, "db.query": 2})


def test_the_collector_answers_while_every_worker_is_stuck(name, servers):
    gunicorn, collector = servers.gunicorn(APP, "--workers=2"), servers.collector()
    with ThreadPoolExecutor() as pool:
        for _ in range(2):
            pool.submit(gunicorn.request, "/hang")
        try:
            eventually(lambda: collector.scrape().total("in_flight", resource="/hang"), 2)
        finally:
            gunicorn.kill()

    eventually(lambda: collector.scrape().total("abandoned_total", resource="/hang"), 2)


@pytest.mark.parametrize("start", ["gunicorn", "uwsgi"])
def test_a_file_goes_out_whole_and_is_counted(name, servers, start):
    size = os.path.getsize(plain.__file__)
    assert len(getattr(servers, start)(APP).get("/file")) == size

    eventually(lambda: scrape(name).total("traffic_bytes_total", resource="/file"), size)
