"""Each example under its real server."""

import json
import socket
import sys
from contextlib import ExitStack

import pytest
from websockets.sync.client import connect

from examples import tcp_broker
from tests.support.metrics import scrape
from tests.support.processes import eventually, run_python
from tests.support.servers import BIN, cli

UVICORN_WORKER = "--worker-class=uvicorn_worker.UvicornWorker"


@pytest.mark.parametrize(
    ("command", "route"),
    [
        ("gunicorn examples.flask_app:app", "/orders/<int:id>"),
        ("gunicorn examples.flask_app:app --worker-class=gevent", "/orders/<int:id>"),
        ("uwsgi examples.flask_app:app --master", "/orders/<int:id>"),
        ("gunicorn examples.django_app:wsgi", "/orders/<int:id>"),
        ("uvicorn examples.django_app:asgi", "/orders/<int:id>"),
        ("uvicorn examples.fastapi_app:app", "/orders/{id}"),
        ("uvicorn examples.fastapi_app:app --root-path=/api", "/api/orders/{id}"),
        (f"gunicorn examples.fastapi_app:app {UVICORN_WORKER}", "/orders/{id}"),
    ],
)
def test_web_examples_count_exactly(live_app, servers, command, route):
    start, *arguments = command.split()
    server = getattr(servers, start)(*arguments, "--workers=2")
    [body] = set(server.load("/orders/7", 200))
    server.request("/healthz")
    server.request("/nowhere", headers={"X-Caller": "crawler"})

    assert json.loads(body) == {"id": 7}
    eventually(lambda: scrape(live_app.name).by("resource"), {route: 200, "db.query": 200, "<unmatched>": 1})
    assert (live_app.parents("web")["db.query"], live_app.figures(route).sent) == (route, 200 * len(body))
    assert scrape(live_app.name).by("origin") == {"unknown": 400, "crawler": 1}


@pytest.mark.parametrize("command", ["uvicorn", f"gunicorn {UVICORN_WORKER}"])
def test_websockets_and_lifespan_pass_through_and_a_real_disconnect_exits_once(live_app, servers, command):
    start, *arguments = command.split()
    server = getattr(servers, start)("tests.apps.streaming:app", *arguments)
    with connect(f"ws://127.0.0.1:{server.port}/socket", proxy=None) as websocket:
        assert websocket.recv() == "started"

    with socket.create_connection(("127.0.0.1", server.port)) as client:
        client.sendall(b"GET /forever HTTP/1.1\r\nHost: localhost\r\n\r\n")
        client.recv(1)
        assert live_app.figures().in_flight == 1

    eventually(lambda: live_app.figures().in_flight, 0)
    assert (live_app.figures().calls, live_app.figures().errors, live_app.figures().abandoned) == (1, 0, 0)


def test_the_outbound_example_becomes_the_callees_origin(name, servers):
    shop = servers.gunicorn("examples.flask_app:app")
    caller = f"{name}.front"
    url = f"http://127.0.0.1:{shop.port}/orders/7"

    assert (
        servers.start(
            sys.executable, "-m", "examples.outbound", url, env={"FORKMETER_APP": caller}
        ).process.wait()
        == 0
    )
    assert scrape(name).by("origin") == {caller: 4}
    assert "\n---shop(t:0 " in cli("tree", "--app", caller).stdout


def test_the_streams_example(app):
    assert (
        run_python("import runpy; runpy.run_module('examples.streams', run_name='__main__')").stdout
        == "7\nthank you\n"
    )
    assert app.parents() == {"basket": None, "prices": "basket", "price.fetch": "prices", "notify": "basket"}


def test_celerys_prefork_workers_count_exactly(live_app, servers, tmp_path):
    (tmp_path / "queue").mkdir()
    folders = dict.fromkeys(["data_folder_in", "data_folder_out", "control_folder"], str(tmp_path / "queue"))
    (tmp_path / "celeryconfig.py").write_text(
        f"broker_url = 'filesystem://'\nbroker_transport_options = {folders}\n"
    )
    env = {"CELERY_CONFIG_MODULE": "celeryconfig", "PYTHONPATH": str(tmp_path)}
    run_python(
        "from examples.celery_app import *; [send_invoice.delay(order) for order in range(-3, 27)]", env=env
    )

    options = ["--pool=prefork", "--concurrency=2", "--max-tasks-per-child=10", "--prefetch-multiplier=0"]
    servers.start(
        BIN / "celery", "--app=examples.celery_app", "worker", *options, "--without-mingle", env=env
    )

    eventually(
        lambda: live_app.figures("invoices.send", inbound=True).response_codes, {"SUCCESS": 27, "FAILURE": 3}
    )
    assert (live_app.figures("invoices.send").errors, live_app.parents("celery")["smtp.send"]) == (
        3,
        "invoices.send",
    )


def test_the_brokers_detailed_sizes_are_the_bytes_really_sent_and_switch_without_a_restart(name, servers):
    port = int(
        servers.start(sys.executable, "-m", "examples.tcp_broker", "serve", "0").wait_for(r"port (\d+)\n")[1]
    )

    def traffic():
        return {int(row["request_code"]): row for row in json.loads(cli("traffic", "--json").stdout)}

    with ExitStack() as stack:
        # Each open connection holds one worker, so all four are attached before the switch.
        connections = [stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(4)]
        for connection in connections:
            connection.sendall(tcp_broker.Command(99, b"body", "ignored", {"a": "b"}).encode())
            assert next(tcp_broker.read_commands(connection.makefile("rb"))).code == tcp_broker.NOT_SUPPORTED
        assert (traffic()[99]["received"], traffic()[99]["replies"]) == (
            4 * 33,
            {"3": {"calls": 4, "bytes": 4 * 29}},
        )

        assert cli("config", "set", "detailed_traffic_size", "true", "--app", name).returncode == 0
        on_the_wire = {}
        for number, request in enumerate(tcp_broker.requests()):
            connection, frame = connections[number % 4], request.encode()
            connection.sendall(frame)
            length = int.from_bytes(connection.recv(4, socket.MSG_WAITALL), "big")
            received, sent = on_the_wire.get(request.code, (0, 0))
            on_the_wire[request.code] = (
                received + len(frame),
                sent + 4 + len(connection.recv(length, socket.MSG_WAITALL)),
            )

    ranked = traffic()
    assert {code: (ranked[code]["received"], ranked[code]["sent"]) for code in on_the_wire} == on_the_wire
    assert [(code, row["calls"]) for code, row in ranked.items()][:3] == [(21, 2), (10, 100), (34, 200)]
