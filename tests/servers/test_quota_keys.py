"""On real servers with two workers, a key has one budget whatever root path its client claims."""

import socket

import pytest

from tests.support.processes import eventually
from tests.support.servers import BIN

APPS = """
import fastapi, flask, forkmeter
from werkzeug.middleware.proxy_fix import ProxyFix

rule = {"name": "api", "resources": ["/shop/api/*"], "limit": "5/hour", "key": "ip", "trustedProxies": 1}
forkmeter.load_rules("quota", [rule])

wsgi, api = flask.Flask(__name__), fastapi.FastAPI()
wsgi.get("/api/users")(lambda: "ok")
wsgi.wsgi_app = ProxyFix(wsgi.wsgi_app, x_prefix=1)
api.get("/api/users")(lambda: "ok")


async def asgi(scope, receive, send):
    prefix = dict(scope.get("headers", ())).get(b"x-forwarded-prefix", b"")
    await api(scope | {"root_path": prefix.decode()}, receive, send)
"""


@pytest.mark.long
@pytest.mark.parametrize(
    "line",
    [
        "gunicorn --bind=127.0.0.1:{port} --workers=2 --pythonpath={folder} apps:wsgi",
        "uvicorn --port={port} --workers=2 --forwarded-allow-ips=* --app-dir={folder} apps:asgi",
    ],
    ids=lambda line: line.split()[0],
)
def test_one_budget_for_each_client(name, servers, tmp_path, line):
    (tmp_path / "apps.py").write_text(APPS)
    with socket.create_server(("127.0.0.1", 0)) as door:
        port = door.getsockname()[1]
    program, *arguments = line.format(port=port, folder=tmp_path).split()
    server = servers.run(f"--app={name}", BIN / program, *arguments, env={"HOME": str(tmp_path)}, port=port)
    eventually(server.is_listening)

    def ask(number, client):
        headers = {"X-Forwarded-Prefix": f"/p{number}", "X-Forwarded-For": f"198.51.100.{number}, {client}"}
        return server.request("/api/users", headers=headers)

    answers = [ask(number, "192.0.2.1") for number in range(30)]

    assert [each.status for each in answers] == [200] * 5 + [429] * 25
    assert [each.headers["X-RateLimit-Remaining"] for each in answers[:6]] == list("432100")
    assert 0 < int(answers[-1].headers["Retry-After"]) <= 2 * 3600
    assert ask(0, "192.0.2.2").status == 200
