"""The ways through C that a request takes once its route has been met, beside those that it must not take."""

import asyncio
import gc
import sys
from collections import UserDict
from contextlib import suppress

import flask
import pytest
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from werkzeug.test import create_environ

import forkmeter
import forkmeter.asgi
import forkmeter.flask
from forkmeter import _native
from tests.support.metrics import scrape

TRACEPARENT = f"00-{1:032}-{2:016}-01"


async def view(request):
    return PlainTextResponse("hello")


def starlette_app(**options):
    inner = Starlette(routes=[Route("/things/{id}", view, methods=["GET", "POST"])])
    return inner, forkmeter.asgi.Middleware(inner, **options)


async def ask(site, path="/things/7", kind=dict, **more):
    async def receive():
        return {"type": "http.request", "body": b"abc"}

    async def send(message):
        pass

    scope = {"type": "http", "method": "GET", "path": path, "query_string": b"", "headers": []}
    await site(kind(scope | more), receive, send)


def test_a_route_that_has_been_met_is_still_told_from_what_only_looks_like_it(app):
    inner, site = starlette_app(exclude=["/things/health"])

    async def requests():
        for _ in range(3):
            await ask(site)
            await ask(site, kind=UserDict)
            await ask(site, method="POST")
            await ask(site, method="HEAD")
            await ask(site, "/things/health")
            await ask(site, "/api/things/7", root_path="/api")
            await ask(site, headers=[(b"content-length", b"40"), (b"content-length", b"5")])
        inner.routes.insert(0, Route("/things/{newer}", view))
        await ask(site)

    asyncio.run(requests())

    assert scrape(app.name).by("resource") == {
        "/things/{id}": 15,
        "/api/things/{id}": 3,
        "/things/{newer}": 1,
    }
    assert (app.figures("/things/{id}").received, app.figures("/things/{id}").sent) == (3 * 40, 12 * 5)


def flask_app():
    site = flask.Flask("usual")
    site.logger.disabled = True
    site.add_url_rule("/plain", "plain", lambda: "hello")
    site.add_url_rule("/refused", "refused", lambda: "hello")
    site.add_url_rule("/fails", "fails", lambda: 1 / 0)
    site.add_url_rule("/exits", "exits", sys.exit)
    forkmeter.flask.Forkmeter(site, origin_header="X-Caller")
    return site


def test_a_handler_of_refusals_runs_while_that_exception_is_being_handled(app):
    site = flask_app()
    site.register_error_handler(forkmeter.Blocked, lambda blocked: (str(sys.exc_info()[1] is blocked), 429))
    forkmeter.load_rules("flow", [{"resource": "/refused", "count": 0}])

    assert site.test_client().get("/refused").text == "True"


def serve_flask():
    site = flask_app()

    def requests():
        for path in ("/plain", "/refused", "/fails", "/exits", "/missing"):
            for headers in (
                {},
                {"traceparent": TRACEPARENT, "X-Request-Start": "t=1", "Content-Length": "0"},
            ):
                with suppress(SystemExit):
                    site(create_environ(path, headers=headers), lambda *start: None).close()

    return requests


def serve_asgi():
    _, site = starlette_app()

    async def requests():
        for path in ("/things/7", "/missing"):
            await ask(site, path)
            await ask(site, path, method="POST")
            await ask(
                site, path, headers=[(b"traceparent", TRACEPARENT.encode()), (b"x-request-start", b"t=1")]
            )

    return lambda: asyncio.run(requests())


@pytest.mark.parametrize("serve", [serve_flask, serve_asgi])
def test_no_request_leaves_an_object_behind(app, serve):
    forkmeter.load_rules("flow", [{"resource": "/refused", "count": 0}])
    requests, counts = serve(), []
    for _ in range(3):
        for _ in range(40):
            requests()
        gc.collect()
        counts.append(len(gc.get_objects()))

    assert counts[2] - counts[1] < 20
    assert not any(series.in_flight for series in _native.attached().read(False).series)
