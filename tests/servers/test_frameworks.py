"""Each framework under `forkmeter run`, on a real server."""

import pytest

from tests.adapters.plain_sites import PLAIN
from tests.support.processes import eventually
from tests.support.servers import BIN, free_port

GUNICORN = "gunicorn --bind=127.0.0.1:{port} --threads=2"
UVICORN = "uvicorn --port={port}"
HYPERCORN = "hypercorn --bind=127.0.0.1:{port} --workers=0"
GRANIAN = "granian --port={port} --interface="


@pytest.mark.long
@pytest.mark.parametrize(
    ("framework", "line"),
    [
        ("django", GUNICORN),
        ("django-async", GRANIAN + "asginl"),
        ("falcon", GRANIAN + "wsgi"),
        ("falcon-async", HYPERCORN),
        ("litestar", GRANIAN + "asgi"),
        ("quart", HYPERCORN),
        ("connexion", UVICORN),
    ],
    ids=lambda value: value.split()[0],
)
def test_routes_statuses_and_bytes(name, servers, tmp_path, framework, line):
    port = free_port()
    program, *arguments = line.format(port=port).split()
    env = {"FRAMEWORK": framework, "HOME": str(tmp_path), "PYTHONPATH": "."}
    server = servers.run(
        f"--app={name}", BIN / program, *arguments, "tests.apps.frameworks:app", env=env, port=port
    )
    eventually(server.is_listening)

    paths = ["/shop/orders/1", "/shop/orders/2", "/stream", "/file", "/crash", "/nowhere"]
    answers = [server.request(path, headers={"Host": "localhost"}) for path in paths]

    def counted(label, metric="calls_total", **labels):
        return server.collector.scrape().by(label, metric, inbound="true", **labels)

    assert [answer.status for answer in answers] == [200, 200, 200, 200, 500, 404]
    eventually(lambda: counted("response_code"), {"200": 4, "404": 1, "500": 1})
    order = f"/shop/orders/{PLAIN[framework][2]}"
    assert counted("resource") == {order: 2, "/stream": 1, "/file": 1, "/crash": 1, "<unmatched>": 1}
    assert counted("direction", "traffic_bytes_total")["sent"] == sum(len(each.body) for each in answers)


def test_a_file_that_granian_sends_ends_the_call_before_its_background_task(name, servers):
    port = free_port()
    program, *arguments = f"{GRANIAN}asgi".format(port=port).split()
    server = servers.run(f"--app={name}", BIN / program, *arguments, "tests.apps.downloads:app", port=port)
    eventually(server.is_listening)

    missing, found = server.request("/missing"), server.request("/downloads.py")

    assert (missing.status, found.status) == (404, 200)
    eventually(lambda: server.collector.scrape().by("resource", "calls_total"), {"/{name}": 2})
    assert server.collector.scrape().by("direction", "traffic_bytes_total")["sent"] == len(found.body)
    assert "Traceback" not in server.log


@pytest.mark.long
def test_a_file_with_no_content_length_counts_what_gunicorn_sent(name, servers, tmp_path):
    port = free_port()
    program, *arguments = GUNICORN.format(port=port).split()
    command = BIN / program, *arguments, "tests.apps.unsized:app"
    server = servers.run(f"--app={name}", *command, env={"HOME": str(tmp_path)}, port=port)
    eventually(server.is_listening)

    answers = [server.request(path) for path in ("/disk", "/memory")]

    assert [answer.headers["Content-Length"] for answer in answers] == [None, None]
    eventually(lambda: server.collector.scrape().by("resource", "calls_total"), {"/<kind>": 2})
    sent = server.collector.scrape().by("direction", "traffic_bytes_total").get("sent")
    assert sent == sum(len(answer.body) for answer in answers) >= 50_000
