"""Real servers with unchanged apps under `forkmeter run --listen`."""

import os
import re
import signal
import socket
import sys
import time
from contextlib import suppress

import psutil
import pytest

from tests.support.processes import DEADLINE, eventually, run_python
from tests.support.servers import BIN

APP = "tests.apps.unchanged:app"
long = pytest.mark.long


@pytest.fixture
def serve(name, servers, tmp_path):
    def serve(line, kind="wsgi", env=None, prefix=()):
        with socket.create_server(("127.0.0.1", 0)) as door:
            port, fd = door.getsockname()[1], door.fileno()
            program, *arguments = line.format(fd=fd, port=port, venv=sys.prefix, tmp=tmp_path).split()
            if "{port}" in line:
                door.close()
            return servers.run(
                f"--app={name}",
                BIN / program,
                *arguments,
                prefix=[each.format(fd=fd) for each in prefix],
                env={"KIND_OF_APP": kind, "HOME": str(tmp_path), **(env or {})},
                port=port,
                pass_fds=[] if "{port}" in line else [fd],
            )

    return serve


def assert_counted(server, requests):
    def counted():
        return list(server.collector.scrape().by("resource").values())

    eventually(counted, [requests])
    assert server.collector.scrape().matching("calls_total")[0].labels["resource"].endswith(("<id>", "{id}"))


def assert_the_collector_ends(server):
    eventually(server.collector.is_listening, False)
    # A scrape that comes before the first call is logged as skipping the app.
    assert re.findall(r"forkmeter: (?!skipping app .* nothing yet)(\S+)", server.log) == ["serving"], (
        server.log
    )


GUNICORN = f"gunicorn --bind=fd://{{fd}} --workers=2 {APP}"
UWSGI = f"uwsgi --http-socket=fd://{{fd}} --module={APP} --need-app --die-on-term --processes=2"


@pytest.mark.parametrize(
    ("kind", "line"),
    [
        pytest.param("wsgi", f"{GUNICORN} --preload --max-requests=10", id="gunicorn", marks=long),
        pytest.param("wsgi", f"{GUNICORN} --worker-class=gevent", id="gevent", marks=long),
        pytest.param("wsgi", f"{UWSGI} --master --virtualenv={{venv}}", id="uwsgi"),
        pytest.param("wsgi", f"{UWSGI} --lazy-apps --master --home={{venv}}", id="uwsgi-lazy", marks=long),
        pytest.param("asgi", f"uvicorn --port={{port}} --workers=2 {APP}", id="uvicorn", marks=long),
        pytest.param("asgi", f"hypercorn --bind=fd://{{fd}} --workers=2 {APP}", id="hypercorn", marks=long),
        pytest.param(
            "asgi", f"granian --port={{port}} --workers=2 --interface=asgi {APP}", id="granian", marks=long
        ),
    ],
)
def test_a_server_is_metered_and_stops_as_it_always_did(serve, kind, line):
    server = serve(line, kind)
    eventually(server.is_listening)
    server.load("/orders/7", 50)

    assert_counted(server, 50)
    if "--lazy-apps" in line:  # uWSGI fails if it is stopped while a worker is still loading
        eventually(lambda: server.log.count("ready in"), 2)
    server.process.terminate()
    assert server.process.wait(DEADLINE) == 0
    assert_the_collector_ends(server)


@long
def test_celery_is_metered(serve, tmp_path):
    (tmp_path / "queue").mkdir()
    folders = dict.fromkeys(["data_folder_in", "data_folder_out", "control_folder"], str(tmp_path / "queue"))
    (tmp_path / "celeryconfig.py").write_text(
        f"broker_url = 'filesystem://'\nbroker_transport_options = {folders}\n"
    )
    env = {"CELERY_CONFIG_MODULE": "celeryconfig", "PYTHONPATH": str(tmp_path), "KIND_OF_APP": "jobs"}
    run_python(
        "from tests.apps.unchanged import app; [app.send_task('invoices.send', [n]) for n in range(9)]",
        env=env,
    )
    options = "--concurrency=2 --max-tasks-per-child=3 --prefetch-multiplier=0 --without-mingle"
    worker = serve(f"celery --app={APP} worker {options}", env=env)

    eventually(
        lambda: worker.collector.scrape().by("response_code", resource="invoices.send", inbound="true"),
        {"SUCCESS": 8, "FAILURE": 1},
    )
    worker.process.kill()
    assert_the_collector_ends(worker)


def test_gunicorn_hup_usr2_and_then_sigkill(serve, tmp_path):
    server = serve(f"gunicorn --bind=127.0.0.1:{{port}} --workers=2 --preload --pid={{tmp}}/pid {APP}")
    eventually(server.is_listening)
    server.load("/orders/7", 10)
    for change, booted in (signal.SIGHUP, 4), (signal.SIGUSR2, 6):
        server.process.send_signal(change)
        eventually(lambda: server.log.count("Booting worker"), booted)
    new_master = int((tmp_path / "pid.2").read_text())
    server.process.terminate()
    assert server.process.wait(DEADLINE) == 0

    requests, deadline = 10, time.monotonic() + 2  # longer than the keeper waits for an heir
    while time.monotonic() < deadline:
        requests += len(server.load("/orders/7", 4))
        assert_counted(server, requests)
    os.kill(new_master, signal.SIGKILL)
    assert_the_collector_ends(server)


@long
def test_uwsgi_reloads(serve):
    server = serve(f"{UWSGI} --master --virtualenv={{venv}}")
    server.load("/orders/7", 10)
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: server.log.count("spawned uWSGI worker"), 4)
    server.load("/orders/7", 10)

    assert_counted(server, 20)
    server.process.kill()
    assert_the_collector_ends(server)


@long
def test_gunicorn_as_a_daemon(serve, servers, tmp_path):
    server = serve(f"{GUNICORN} --daemon --pid={{tmp}}/pid")
    master = psutil.Process(
        int(eventually(lambda: "".join(file.read_text() for file in tmp_path.glob("pid"))))
    )
    try:
        time.sleep(1.5)  # longer than the keeper waits for an heir
        server.load("/orders/7", 10)
        assert_counted(server, 10)
    finally:
        with suppress(psutil.NoSuchProcess):
            master.terminate()
    assert_the_collector_ends(server)


def test_systemds_socket_and_notifications_are_the_apps_alone(serve, name):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{name}")
        manager.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        manager.settimeout(DEADLINE)
        activate = ["bash", "-c", 'export LISTEN_PID=$$ LISTEN_FDS=1; exec "$@" 3<&{fd}', "bash"]
        server = serve(
            f"gunicorn {APP}", env={"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": "30000"}, prefix=activate
        )
        server.load("/orders/7", 10)
        assert_counted(server, 10)
        server.process.terminate()
        assert_the_collector_ends(server)

        manager.setblocking(False)
        heard = []
        with suppress(BlockingIOError):
            while True:
                message, [(_, _, sender)], *_ = manager.recvmsg(1000, 100)
                heard.append((int.from_bytes(sender[:4], sys.byteorder), message))

    assert {pid for pid, _ in heard} == {server.process.pid}
    assert heard[0][1].startswith(b"READY=1")
