"""All that is used of waitress beyond its public API. A failure here means that waitress has moved."""

import socket
import threading
import time

import pytest

from forkmeter_exporter._http.connections import Loop
from tests.support.processes import eventually


@pytest.fixture
def release():
    return threading.Event()


@pytest.fixture
def served(release):
    """A loop whose app answers on `release`, and a client of it."""

    def app(environ, start_response):
        release.wait(10)
        start_response("200 OK", [("Content-Length", "0")])
        return []

    with socket.create_server(("127.0.0.1", 0)) as listener:
        loop = Loop(app, [listener], "/urgent", threads=1)
        with socket.create_connection(listener.getsockname(), timeout=10) as client:
            yield loop, client
        release.set()
        loop.stop(2)


def test_a_connection_is_followed_through_an_exchange_and_can_be_dropped(served, release):
    loop, client = served
    [connection] = loop.turn(10)

    def becomes(is_busy, is_answering):
        eventually(
            lambda: (
                loop.turn(0.01)
                and (connection.busy_seconds > 0, connection.is_answering) == (is_busy, is_answering)
            )
        )

    becomes(False, False)
    time.sleep(0.01)
    assert 0.01 <= connection.silent_seconds < 60
    client.sendall(b"GET / HTTP/1.1\r\n")
    becomes(True, False)
    client.sendall(b"\r\n")
    becomes(True, True)
    assert connection.busy_seconds < 60
    release.set()
    becomes(False, False)
    assert client.recv(1000).startswith(b"HTTP/1.1 200")

    connection.drop()
    assert (loop.turn(0), client.recv(1000)) == ([], b"")


def test_a_job_waits_for_a_request_thread(served, release):
    (loop, client), done = served, threading.Event()
    client.sendall(b"GET / HTTP/1.1\r\n\r\n")
    eventually(lambda: any(each.is_answering for each in loop.turn(0.01)))

    loop.in_a_request_thread(done.set)
    assert not done.wait(0.05)
    release.set()
    assert done.wait(10)
