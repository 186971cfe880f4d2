"""Patterns, from a file and from a service."""

import base64
import json
import threading
from contextlib import ExitStack

import pytest
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

from forkmeter_exporter._history import rates
from forkmeter_exporter._history.documents import HistoryError, Rate
from forkmeter_exporter._history.health import Health
from tests.support.history import NOON, document

PATTERNS = """
[[pattern]]
price_per_call = 1
tags = ["all"]

[[pattern]]
resource = "/orders/*"
team = "café"
price_per_gigabyte = 0.09
fields = { centre = "7" }

[[pattern]]
resource = "/orders/[id]?*"
origin = "mobile"
request_code = 10
price_per_call = 0
tags = ["free", "all"]
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rates.toml"


@pytest.mark.parametrize(
    "saved",
    [PATTERNS, "\ufeff" + PATTERNS.replace("\n", "\r\n"), f'version = "1"{PATTERNS}'],
    ids=["plain", "notepad", "quoted"],
)
def test_every_matching_pattern_applies_and_later_ones_win(path, saved):
    path.write_bytes(saved.encode())
    documents = [
        document("/other"),
        document("/orders/i", origin="mobile", request_code="10"),
        document("/orders/[id]?\n", origin="mobile", request_code="10"),
    ]

    assert rates.open_rates(str(path), Health()).look_up(documents) == [
        Rate({}, ["all"], 1, 0),
        Rate({"team": "café", "centre": "7"}, ["all"], 1, 0.09),
        Rate({"team": "café", "centre": "7"}, ["all", "free"], 0, 0.09),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"[[pattern]]\nteam = red", "line 2"),
        (b"[[pattern]]\nprice = 1", "unknown field `price`"),
        (b"[pattern]\nteam = 'a'", "Expected `array`"),
        (b"[[pattern]]\nprice_per_call = -1", "pattern[0].price_per_call"),
        (b"[[pattern]]\nprice_per_call = nan", "price_per_call"),
        (b"[[pattern]]\nfields = {origin = 'a'}", "cannot be called 'origin'"),
        (b"version = 2", "version 2"),
        (b"", "it is empty"),
        ("team = 'é'".encode("utf-16"), "not UTF-8"),
        (b"a = " + b"[" * 100_000, "nested"),
        (b"#" * 5_000_000, "over 4 MiB"),
    ],
    ids=range(11),
)
def test_a_bad_file_is_named_and_leaves_the_old_patterns_in_force(path, text, cause):
    path.write_text("[[pattern]]\nteam = 'old'")
    health = Health()
    running = rates.open_rates(str(path), health)

    path.write_bytes(text)
    with pytest.raises(HistoryError) as refusal:
        rates.open_rates(str(path), health)
    assert cause in str(refusal.value) and str(path) in str(refusal.value)
    assert running.look_up([document()]) == [Rate({"team": "old"})]
    assert cause in health.troubles()[0]

    path.write_text("[[pattern]]\nteam = 'mended'")
    assert (running.look_up([document()]), health.troubles()) == ([Rate({"team": "mended"})], [])


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def serve(handler):
            server = make_server("127.0.0.1", 0, Request.application(handler), threaded=True)
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            stack.callback(server.server_close)
            stack.callback(server.shutdown)
            return rates.open_rates(f"http://me:se%2Fcret@127.0.0.1:{server.port}/rates?key=hidden", Health())

        yield serve


def test_a_service_is_asked_by_the_documented_contract(serve):
    asked = []

    def handler(request):
        asked.append((request.method, request.full_path, request.headers["Authorization"], request.json))
        return Response(json.dumps({"rates": [{"fields": {"team": "red"}, "price_per_call": 2, "new": 1}]}))

    assert serve(handler).look_up([document("a", origin="o")]) == [Rate({"team": "red"}, [], 2)]
    series = {
        "host": "web1",
        "app": "shop",
        "resource": "a",
        "inbound": True,
        "origin": "o",
        "request_code": "",
    }
    question = {"version": 1, "series": [series | {"start": NOON}]}
    assert asked == [
        ("POST", "/rates?key=hidden", f"Basic {base64.b64encode(b'me:se/cret').decode()}", question)
    ]


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (Response("busy", 503), "answered 503: busy"),
        (Response("", 302, {"Location": "/other"}), "answered 302"),
        (Response("<html>"), "malformed answer"),
        (Response('{"rates": []}'), "0 rates for 1 series"),
        (Response('{"rates": [{"price_per_call": "1"}]}'), "price_per_call"),
    ],
)
def test_a_wrong_answer_is_a_failure_that_shows_no_secret(serve, response, cause):
    with pytest.raises(HistoryError, match=cause) as failure:
        serve(lambda request: response).look_up([document()])
    assert "cret" not in str(failure.value) and "hidden" not in str(failure.value)


@pytest.mark.parametrize("trickles", [False, True])
def test_a_service_that_hangs_or_trickles_times_out(serve, monkeypatch, trickles):
    monkeypatch.setattr(rates, "SERVICE_SECONDS", 0.3)
    over = threading.Event()

    def body():
        while not over.wait(0.05):
            if trickles:
                yield " "

    try:
        with pytest.raises(HistoryError, match=r"no answer within 0\.3 s"):
            serve(lambda request: Response(body())).look_up([document()])
    finally:
        over.set()
