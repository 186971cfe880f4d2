"""The collector as a process: restarts, limits, IPv6 and its token."""

import re
import select
import socket
from contextlib import ExitStack, suppress
from http.client import HTTPResponse

import pytest

from forkmeter import _native
from forkmeter._segment import carrying
from forkmeter_exporter._http.server import MOST_CONNECTIONS
from tests.support.calls import call, hold
from tests.support.processes import eventually
from tests.support.servers import cli


def figures(collector):
    """All but what the workers use of the machine, which moves by itself."""
    metrics = re.sub(r"(?m)^forkmeter_worker_.*\n", "", collector.get("/metrics"))
    return metrics, collector.get("/tree"), collector.get("/clusterNode")


def test_collectors_started_first_last_together_or_again_all_say_the_same(app, servers, children):
    first = servers.collector("--app", app.name)
    survivor, victim = children.fork(), children.fork()
    for worker in (survivor, victim):
        worker.run(call, "a", 5)
        worker.run(hold, "a")
        app.advance(ms=700)
    victim.kill()
    expected = figures(first)

    assert "--a(t:1 pq:6.0 bq:0.0 tq:6.0 rt:0.0 prq:5.0 1mp:12 " in expected[1]
    assert figures(servers.collector("--app", app.name)) == expected
    first.kill()
    assert figures(servers.collector("--app", app.name, listen=f"127.0.0.1:{first.port}")) == expected


@pytest.mark.parametrize("idle", [200, MOST_CONNECTIONS + 100])
def test_a_scrape_is_answered_while_idle_connections_hang(app, servers, idle):
    collector = servers.collector("--app", app.name)
    with ExitStack() as stack:
        for number in range(idle):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", collector.port)))
            connection.sendall(b"GET /metr" * (number % 2))

        assert collector.scrape().total("segment_readable") == 1


@pytest.mark.long
def test_a_client_that_trickles_its_request_is_dropped(app, servers):
    collector = servers.collector("--app", app.name)
    with socket.create_connection(("127.0.0.1", collector.port)) as connection:
        connection.sendall(b"GET /metrics HTTP/1.1\r\nX-Slow: ")

        def dropped():
            with suppress(ConnectionError):
                connection.sendall(b"x")
            return bool(select.select([connection], [], [], 0)[0])

        eventually(dropped)


@pytest.mark.parametrize(
    ("headers", "status"), [({"X-Large": "x" * 66_000}, 431), ({"Content-Length": str(5 * 2**20)}, 413)]
)
def test_an_oversized_request_is_refused(app, servers, headers, status):
    assert servers.collector("--app", app.name).request("/tree", "POST", headers=headers).status == status


def test_it_listens_on_ipv6(app, servers):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    collector = servers.collector("--app", app.name, listen="[::1]:0")

    assert (collector.host, collector.get("/healthz")) == ("::1", "ok\n")


@pytest.mark.parametrize("source", ["variable", "file"])
def test_a_read_token_guards_all_but_the_fact_of_being_up(name, servers, tmp_path, source):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfs3cret \r\n")
    if source == "file":
        collector = servers.collector("--read-token-file", tmp_path / "token")
    else:
        collector = servers.collector(env={"FORKMETER_READ_TOKEN": "s3cret"})

    for path in ("/page/status", "/page/view", "/metrics", "/tree", "/version"):
        for header in ("", "Bearer", "Bearer s3cre", "Bearer é", "Basic s3cret"):
            assert collector.request(path, headers={"Authorization": header}).status == 401
    assert "forkmeter_calls_total" in collector.get("/metrics", Authorization="Bearer s3cret")
    assert collector.get("/healthz") == "ok\n"


@pytest.mark.parametrize("content", [b"", b"\n", b"two words", "s3cret".encode("utf-16")])
def test_a_token_file_that_holds_no_token_stops_the_collector(tmp_path, content):
    (tmp_path / "token").write_bytes(content)
    result = cli("collect", "--listen=127.0.0.1:0", "--read-token-file", tmp_path / "token")

    assert (result.returncode, len(result.stderr.splitlines()), "token: " in result.stderr) == (1, 1, True)


def test_health_is_answered_while_scrapes_hold_every_thread(app, servers):
    call("a")
    collector, segment = servers.collector("--app", app.name), _native.attached()
    with ExitStack() as stack:
        stack.enter_context(carrying.filling(segment))  # scrapes wait for that to end
        scrapes = [
            stack.enter_context(socket.create_connection((collector.host, collector.port))) for _ in range(40)
        ]
        for each in scrapes:
            each.sendall(b"GET /metrics HTTP/1.1\r\n\r\n")

        assert collector.get("/healthz") == "ok\n"
        assert len(select.select(scrapes, [], [], 0)[0]) < len(scrapes) / 2


@pytest.mark.parametrize("protocol", ["HTTP/1.0", "HTTP/1.1"])
def test_a_large_scrape_is_whole_and_has_a_marked_end_for_a_slow_reader(app, servers, protocol):
    for number in range(5000):
        call(f"/{number}")
    collector = servers.collector("--app", app.name)
    with socket.socket() as reader:
        reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        reader.connect((collector.host, collector.port))
        reader.sendall(f"GET /metrics {protocol}\r\n\r\n".encode())
        response = HTTPResponse(reader)
        response.begin()

        assert (response.chunked, bool(response.length)) == (protocol == "HTTP/1.1", protocol == "HTTP/1.0")
        assert response.read().count(b"\nforkmeter_call_duration_seconds_count{") == 5000
