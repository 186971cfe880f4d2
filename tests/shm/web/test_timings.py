"""Which values of X-Request-Start are believed, and when a stream's first byte is."""

import asyncio
from types import SimpleNamespace

import pytest
from werkzeug.test import Client

import forkmeter.asgi
import forkmeter.wsgi
from forkmeter._serving import histograms
from forkmeter._web import timings
from tests.support.metrics import scrape, served
from tests.support.servers import promtool_complaints


def plain(environ, start_response):
    start_response("200 OK", [])
    return [b"ok"]


def queued(app, monkeypatch, value):
    monkeypatch.setattr(timings, "time", SimpleNamespace(time=lambda: 1_700_000_002.5))
    assert Client(forkmeter.wsgi.Middleware(plain)).get(headers={"X-Request-Start": value}).text == "ok"
    return scrape(app.name)


@pytest.mark.parametrize(
    "value",
    [
        "t=1700000000.250",  # nginx
        "1700000000.25",
        "t=1700000000250",
        "1700000000250",  # Heroku
        "t=1700000000250000",  # HAProxy
        "t=1700000000250000 D=12",  # Apache
        "1700000000250000000",
        "t=1700000000.250, t=1700000002.000",  # two proxies
    ],
)
def test_each_spelling_gives_the_same_wait(app, monkeypatch, value):
    figures = queued(app, monkeypatch, value)

    assert figures.total("queue_duration_seconds_sum") == 2.25
    buckets = figures.by("le", "queue_duration_seconds_bucket")
    assert (buckets["1.0"], buckets["2.5"], buckets["+Inf"]) == (0, 1, 1)


@pytest.mark.parametrize(
    "value",
    [
        *(
            "",
            "t=",
            "soon",
            "nan",
            "t=inf",
            "1.7e9",
            "0",
            "t=-1700000000.250",
            "t=1700000000.250x",
            "t=17000000002",
        ),
        *("t=1700000002.501", "1700000003000", "t=1699999000.000", "\xb2" * 10, "9" * 5000),
    ],
    ids=lambda value: value[:20],
)
def test_an_unreadable_future_or_absurd_value_is_ignored(app, monkeypatch, value):
    assert not queued(app, monkeypatch, value).matching("queue_duration_seconds_count")


def test_nothing_counts_while_the_operator_has_switched_off(app, monkeypatch):
    forkmeter._native.refresh()
    forkmeter._native.attached().switched_on = False

    assert not queued(app, monkeypatch, "t=1700000000.250").matching("queue_duration_seconds_count")


def stream_in_wsgi(app, resource):
    def site(environ, start_response):
        start_response("200 OK", [("Content-Length", "2")])
        for chunk in b"", b"a", b"b":
            app.advance(ms=200)
            yield chunk

    assert Client(forkmeter.wsgi.Middleware(site, resource=lambda _: resource)).get().text == "ab"


def stream_by_write(app, resource):
    def site(environ, start_response):
        write = start_response("200 OK", [])
        for chunk in b"a", b"b":
            app.advance(ms=400)
            write(chunk)
        return []

    assert Client(forkmeter.wsgi.Middleware(site, resource=lambda _: resource)).get().text == "ab"


def stream_in_asgi(app, resource):
    async def site(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        for chunk in b"", b"a", b"b":
            app.advance(ms=200)
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})

    scope = {"type": "http", "method": "GET", "path": "/", "headers": []}
    metered = forkmeter.asgi.Middleware(site, resource=lambda _: resource)
    asyncio.run(metered(scope, None, lambda message: asyncio.sleep(0)))


@pytest.mark.parametrize("stream", [stream_in_wsgi, stream_by_write, stream_in_asgi])
def test_the_first_byte_is_the_first_chunk_that_has_one_under_the_calls_own_name(app, stream):
    stream(app, "/\ud800" + "é" * 300)

    figures = scrape(app.name)
    [resource] = figures.by("resource")
    assert figures.by("resource", "first_byte_seconds_sum") == {resource: 0.4}
    assert figures.total("first_byte_seconds_count") == 1
    assert not served(app.name)


def test_a_flood_of_resources_is_capped_and_the_scrape_stays_valid(app, monkeypatch):
    monkeypatch.setattr(histograms, "_observers", {})
    monkeypatch.setattr(histograms, "_MOST_LABEL_SETS", 1)
    for number in range(5):
        stream_in_wsgi(app, f"/{number}")

    figures = queued(app, monkeypatch, "1700000000250")
    assert figures.by("resource", "first_byte_seconds_count") == {"/0": 1, "/1": 1, "__overflow__": 3}
    assert not promtool_complaints(figures.text)
