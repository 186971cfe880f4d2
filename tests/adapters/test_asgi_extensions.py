"""The messages of ASGI's extensions. tests/servers/test_frameworks.py has `pathsend` on a real server."""

import asyncio
import io
import os

import pytest

import forkmeter
from forkmeter.asgi import Middleware

START = {"type": "http.response.start", "status": 200, "headers": []}
BODY = {"type": "http.response.body", "body": b"12345"}
PATHSEND, ZEROCOPY, TRAILERS = (f"http.response.{each}" for each in ("pathsend", "zerocopysend", "trailers"))
BEFORE_THE_ANSWER = [
    {"type": "http.response.early_hint", "links": [b"</style.css>; rel=preload"]},
    {"type": "http.response.push", "path": "/style.css", "headers": []},
    {"type": "http.response.debug", "info": {}},
    {"type": "http.response.informational", "status": 103, "headers": []},  # gunicorn's own
]


@pytest.fixture
def report(tmp_path):
    (tmp_path / "report").write_bytes(b"x" * 1000)
    return tmp_path / "report"


@pytest.fixture(params=["alone", "nested"])
def serve(request, app):
    """Each step is a message to send or a function to call, and is followed by a second of work."""

    def serve(*steps, method="GET"):
        async def site(scope, receive, send):
            for step in steps:
                step() if callable(step) else await send(step)
                app.advance(ms=1000)

        async def send(message):
            sent.append(message)

        metered, sent = Middleware(site), []
        extensions = {name: {} for name in (PATHSEND, ZEROCOPY, TRAILERS)}
        scope = {"type": "http", "method": method, "path": "/", "headers": [], "extensions": extensions}
        asyncio.run((Middleware(metered) if request.param == "nested" else metered)(scope, None, send))
        return sent

    return serve


def outcome(app):
    figures = app.figures("asgi")
    assert (figures.calls, figures.errors, figures.in_flight) == (1, 0, 0)
    return figures.sent, figures.seconds


@pytest.mark.parametrize(("method", "size"), [("GET", 1000), ("POST", 1000), ("HEAD", 0)])
def test_pathsend_ends_the_call(app, serve, report, method, size):
    serve(START, {"type": PATHSEND, "path": str(report)}, method=method)
    assert outcome(app) == (size, 1)


@pytest.mark.parametrize(
    ("part", "size"),
    [
        ({}, 900),
        ({"offset": 0}, 1000),
        ({"offset": 300, "count": 50}, 50),
        ({"offset": None, "count": 5000}, 900),
        ({"offset": 5000}, 0),
    ],
)
@pytest.mark.parametrize("is_a_number", [False, True])
def test_zerocopysend_counts_its_part_of_the_file_and_ends_the_call(
    app, serve, report, part, size, is_a_number
):
    with report.open("rb", buffering=0) as file:
        file.seek(100)
        serve(START, {"type": ZEROCOPY, "file": file.fileno() if is_a_number else file, **part})
        assert file.tell() == 100
    assert outcome(app) == (size, 1)


def test_zerocopysend_mixes_with_a_body(app, serve, report):
    with report.open("rb") as file:
        serve(START, {"type": ZEROCOPY, "file": file, "more_body": True}, BODY)
    assert outcome(app) == (1005, 2)


@pytest.mark.parametrize(
    "message",
    [
        {"type": PATHSEND, "path": os.devnull + "/missing"},
        {"type": PATHSEND, "path": "\0"},
        {"type": PATHSEND, "path": os.curdir},
        {"type": PATHSEND},
        {"type": ZEROCOPY, "file": io.BytesIO(b"123")},
        {"type": ZEROCOPY, "file": -1},
        {"type": ZEROCOPY, "file": None},
    ],
)
def test_a_file_that_cannot_be_sent_is_left_to_the_server(app, serve, message):
    assert serve(START, message) == [START, message]
    assert outcome(app) == (0, 1)


def test_promised_trailers_end_the_call(app, serve):
    last = {"type": TRAILERS, "headers": []}
    serve(START | {"trailers": True}, BODY, last | {"more_trailers": True}, last)
    assert outcome(app) == (5, 3)


@pytest.mark.parametrize("early", BEFORE_THE_ANSWER, ids=lambda message: message["type"])
def test_what_comes_before_the_answer_is_not_its_start(app, serve, early):
    forkmeter.load_rules("flow", [{"resource": "inner", "count": 0}])
    first, start, _ = serve(early, lambda: forkmeter.entry("inner"))

    assert (first, start["status"], app.figures("asgi").response_codes) == (early, 429, {"429": 1})
