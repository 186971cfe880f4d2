"""requests and httpx, against a real server that is not metered itself."""

import asyncio
import socket
import threading
from contextlib import closing

import httpx
import pytest
import requests
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

import forkmeter.httpx
import forkmeter.requests


@Request.application
def callee(request):
    body = request.get_data() or request.headers.get("X-Caller", "nobody").encode()
    return Response(
        iter([body, body]) if request.path == "/chunked" else body, int(request.args.get("status", 200))
    )


@pytest.fixture
def host():
    server = make_server("127.0.0.1", 0, callee, threaded=True)
    thread = threading.Thread(target=server.serve_forever, args=[0.01])
    thread.start()
    yield f"127.0.0.1:{server.port}"
    server.shutdown()
    thread.join()


def with_requests(options, url, body=None, between=lambda: None):
    with forkmeter.requests.meter(forkmeter.requests.meter(requests.Session()), **options) as session:
        session.trust_env = False
        response = session.post(url, data=body, stream=True)
        between()
        return response.content


def with_httpx(options, url, body=None, between=lambda: None):
    client = forkmeter.httpx.meter(forkmeter.httpx.meter(httpx.Client(trust_env=False)), **options)
    with client, client.stream("POST", url, content=body) as response:
        between()
        return response.read()


def with_async_httpx(options, url, body=None, between=lambda: None):
    async def upload():
        for chunk in body:
            yield chunk

    async def main():
        client = forkmeter.httpx.meter(httpx.AsyncClient(trust_env=False), **options)
        content = body if isinstance(body, bytes | None) else upload()
        async with client, client.stream("POST", url, content=content) as response:
            between()
            return await response.aread()

    return asyncio.run(main())


@pytest.fixture(params=[with_requests, with_httpx, with_async_httpx])
def post(request):
    return request.param


def test_a_call_hangs_under_its_caller_lasts_to_the_end_of_the_answer_and_names_the_app(app, host, post):
    with forkmeter.entry("handler"):
        body = post(
            {"origin_header": "X-Caller"}, f"http://user:secret@{host}/a?b", between=lambda: app.advance(ms=5)
        )

    assert (body.decode(), app.parents()[host]) == (app.name, "handler")
    assert app.figures(host, request_code="POST", inbound=False) == (
        forkmeter.testing.Figures(1, 0, 0, 0, 0, len(body), 0, 0.005, {"200": 1})
    )


@pytest.mark.parametrize(
    ("path", "body", "received"),
    [("/", lambda: b"12345", 5), ("/chunked", lambda: iter([b"12", b"345"]), 10)],
)
def test_bytes_are_counted_with_or_without_a_declared_length(app, host, post, path, body, received):
    post({"resource": "callee"}, f"http://{host}{path}", body())

    assert (app.figures("callee").sent, app.figures("callee").received) == (5, received)


@pytest.mark.parametrize(("status", "errors"), [(404, 0), (503, 1)])
def test_only_a_server_error_is_an_error_and_the_name_is_not_sent_unasked(app, host, post, status, errors):
    assert post({"resource": lambda request: request.method}, f"http://{host}/?status={status}") == b"nobody"
    assert (app.figures("POST").errors, app.figures("POST").response_codes) == (errors, {str(status): 1})


def test_a_refused_connection_is_an_error(app, post):
    with socket.socket() as silent, pytest.raises((requests.ConnectionError, httpx.ConnectError)):
        silent.bind(("127.0.0.1", 0))
        post({}, f"http://127.0.0.1:{silent.getsockname()[1]}/")

    assert (app.figures().calls, app.figures().errors, app.figures().in_flight) == (1, 1, 0)


def test_an_answer_that_is_closed_or_dropped_unread_still_ends_its_call(app, host):
    with (
        forkmeter.requests.meter(requests.Session()) as session,
        forkmeter.httpx.meter(httpx.Client()) as client,
    ):
        with closing(session.get(f"http://{host}/", stream=True)), client.stream("GET", f"http://{host}/"):
            assert app.figures().in_flight == 2
        session.get(f"http://{host}/", stream=True)

    assert (app.figures().calls, app.figures().errors, app.figures().abandoned) == (3, 0, 0)
