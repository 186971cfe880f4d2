"""Workers, backlogs and being down, under real servers."""

import os
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import psutil
import pytest

from forkmeter._serving.servers import SIGNS
from forkmeter_collector._reader import take_snapshot
from tests.support.metrics import scrape
from tests.support.processes import eventually
from tests.support.servers import BIN, free_port

APP = "tests.apps.saturated:app"
long = pytest.mark.long

GUNICORN = f"gunicorn --bind=127.0.0.1:{{port}} --workers=2 {APP}"
UWSGI = f"uwsgi --http-socket=127.0.0.1:{{port}} --module={APP} --virtualenv={sys.prefix} --processes=2"
UVICORN = f"uvicorn --port={{port}} {APP}"


@pytest.fixture
def serve(name, servers, tmp_path):
    def serve(line, metered="explicit", kind="wsgi", **env):
        port = free_port()
        program, *arguments = line.format(port=port, tmp=tmp_path).split()
        prefix = [BIN / "forkmeter", "run", "--"] if metered == "run" else []
        env |= {"KIND_OF_APP": kind, "METERED": metered, "HOME": str(tmp_path)}
        return servers.start(*prefix, BIN / program, *arguments, env=env, port=port)

    return serve


def state(name):
    figures = scrape(name)
    return figures.total("workers"), figures.total("down"), figures.by("socket", "listen_backlog")


@pytest.mark.parametrize("metered", ["explicit", pytest.param("run", marks=long)])
@pytest.mark.parametrize(
    ("kind", "line", "workers"),
    [
        pytest.param("wsgi", GUNICORN, 2, id="gunicorn", marks=long),
        pytest.param("wsgi", f"{GUNICORN} --preload", 2, id="gunicorn-preload"),
        pytest.param("wsgi", f"{UWSGI} --master", 2, id="uwsgi"),
        pytest.param("wsgi", UWSGI, 2, id="uwsgi-masterless", marks=long),
        pytest.param("wsgi", f"{UWSGI} --master --lazy-apps", 2, id="uwsgi-lazy", marks=long),
        pytest.param("asgi", UVICORN, 1, id="uvicorn"),
        pytest.param("asgi", f"{UVICORN} --workers=2", 2, id="uvicorn-workers", marks=long),
        pytest.param("asgi", f"hypercorn -b 127.0.0.1:{{port}} -w 2 {APP}", 2, id="hypercorn", marks=long),
    ],
)
def test_workers_count_before_any_request_and_the_app_is_down_once_they_end(
    name, serve, kind, line, workers, metered
):
    server = serve(line, metered, kind)

    eventually(lambda: state(name), (workers, 0, {f"127.0.0.1:{server.port}": 0}))
    assert not take_snapshot(name).series
    server.kill()
    eventually(lambda: state(name), (0, 1, {}))


@pytest.mark.parametrize("line", [f"{GUNICORN} --preload", f"{UWSGI} --master"], ids=["gunicorn", "uwsgi"])
def test_a_master_that_has_recorded_is_no_worker_and_does_not_keep_the_app_up(name, serve, line):
    server = serve(line, RECORDS_AT_IMPORT="1", WARM_UP="1")
    eventually(lambda: (state(name)[0], len(scrape(name).matching("worker_open_fds"))), (2, 3))

    server.process.send_signal(signal.SIGSTOP)  # so that it replaces none
    for worker in server.workers():
        worker.kill()

    eventually(lambda: state(name)[:2], (0, 1))
    assert [lane.pid for lane in take_snapshot(name).lanes] == [server.process.pid]
    server.process.send_signal(signal.SIGCONT)
    eventually(lambda: state(name)[:2], (2, 0))


def test_the_apps_own_hook_in_uwsgi_runs_beside_ours(name, serve, tmp_path):
    (folder := tmp_path / "hooked").mkdir()
    server = serve(f"{UWSGI} --master", POSTFORK_FOLDER=str(folder))

    eventually(lambda: state(name)[0], 2)
    assert set(map(int, os.listdir(folder))) == {worker.pid for worker in server.workers()}


@pytest.mark.parametrize("option", ["--preload", pytest.param("--reuse-port", marks=long)])
def test_connections_that_stopped_workers_leave_waiting_count_once(name, serve, tmp_path, option):
    has_path = option != "--reuse-port"
    server = serve(f"{GUNICORN} {option} --backlog=50" + " --bind=unix:{tmp}/s" * has_path)
    waiting = {f"127.0.0.1:{server.port}": 7} | ({f"unix:{tmp_path}/s": 3} if has_path else {})
    eventually(lambda: state(name), (2, 0, dict.fromkeys(waiting, 0)))
    limits = dict.fromkeys(waiting, 50 if has_path else 100)
    eventually(lambda: scrape(name).by("socket", "listen_backlog_limit"), limits)
    for worker in server.workers():
        worker.suspend()
        eventually(worker.status, psutil.STATUS_STOPPED)

    with ExitStack() as clients:
        for _ in range(7):
            clients.enter_context(socket.create_connection((server.host, server.port)))
        for _ in range(3 * has_path):
            clients.enter_context(socket.socket(socket.AF_UNIX)).connect(f"{tmp_path}/s")
        eventually(lambda: state(name)[2], waiting)
    for worker in server.workers():
        with suppress(psutil.NoSuchProcess):
            worker.resume()
    eventually(lambda: state(name)[2], dict.fromkeys(waiting, 0))


@pytest.mark.parametrize(("module", "kind", "method"), [sign[:3] for sign in SIGNS])
def test_each_server_still_has_the_method_that_shows_a_role(module, kind, method):
    assert callable(getattr(getattr(__import__(module, fromlist=[kind]), kind), method))


def test_behind_nginx_a_request_that_waits_shows_in_the_backlog_and_then_as_queue_time(
    name, serve, servers, tmp_path
):
    path = tmp_path / "s"
    server = serve(f"gunicorn --bind=unix:{path} {APP}", "run")
    proxy = servers.nginx(path)
    eventually(lambda: state(name)[2], {f"unix:{path}": 0})
    [worker] = server.workers()
    worker.suspend()
    eventually(worker.status, psutil.STATUS_STOPPED)

    with ThreadPoolExecutor() as pool:
        sent = time.time()
        answer = pool.submit(proxy.get, "/pid", X_Request_Start="t=1")
        eventually(lambda: state(name)[2], {f"unix:{path}": 1})
        seen = time.time()
        time.sleep(0.2)
        resumed = time.time()
        worker.resume()
        assert answer.result() == str(worker.pid)

    figures = scrape(name)
    assert figures.total("queue_duration_seconds_count") == 1
    assert resumed - seen <= figures.total("queue_duration_seconds_sum") <= time.time() - sent + 0.02
