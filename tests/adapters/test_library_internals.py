"""The undocumented parts of other libraries that the adapters rely on, one test for each place that does.

The adapters bear a missing part quietly, so that an upgrade cannot fail a request. These tests say what moved.
"""

import asyncio
import inspect
import io

import fastapi
import flask
import pytest
from django.core.handlers.wsgi import WSGIRequest
from django.http import FileResponse
from reactivex.observer import ScheduledObserver
from reactivex.scheduler import NewThreadScheduler, ScheduledItem, TimeoutScheduler
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.routing import Host, Match, Mount, Route, Router, WebSocketRoute
from werkzeug.test import create_environ

import forkmeter
import forkmeter.asgi
from forkmeter.flask import Forkmeter
from tests.adapters.sites import AsgiSite


def test_flask_lists_error_handlers_so_that_the_apps_own_is_kept(app):
    forkmeter.load_rules("system", [{"qps": 0}])
    site, finished = flask.Flask(__name__), []
    site.register_error_handler(forkmeter.Blocked, lambda blocked: ("mine", 418))
    assert forkmeter.Blocked in site.error_handler_spec[None][None]
    Forkmeter(site)

    with flask.request_finished.connected_to(lambda _, response: finished.append(response.data), site):
        assert site.test_client().get("/").status_code == 418
    assert finished == [b"mine"]


def test_flask_dispatches_through_the_instance_after_matching_the_route():
    site = flask.Flask(__name__)
    site.add_url_rule("/<id>", "view", lambda id: "not replaced")
    site.full_dispatch_request = lambda *_: flask.Response(flask.request._get_current_object().url_rule.rule)

    assert site.test_client().get("/7").text == "/<id>"


def test_starlette_routes_have_the_patterns_that_routes_py_joins():
    route, mount, host = Route("/{id}", Response()), Mount("/in", Router()), Host("example", Router())

    assert (route.path_regex.pattern[:11], "methods" in dir(route)) == ("^/(?P<id>[^", True)
    assert mount.path_regex.match("/in/a/b")["path"] == "a/b"
    assert (hasattr(host, "host_regex"), hasattr(host, "path_regex"), Match.NONE.value) == (True, False, 0)
    assert "methods" not in dir(WebSocketRoute("/", Response()))


def test_starlette_leaves_the_outermost_router_and_root_path_in_the_scope():
    seen = {}

    async def inner(scope, receive, send):
        seen.update(scope)
        await Response()(scope, receive, send)

    outer = Router([Mount("/a", Router([Mount("/b", inner)]))])
    asyncio.run(AsgiSite(outer, None).serve("/a/b/c", "GET"))

    assert (seen["router"] is outer, seen["app_root_path"], seen["root_path"]) == (True, "", "/a/b")


def test_fastapi_flattens_an_included_router():
    site, included = fastapi.FastAPI(openapi_url=None), fastapi.APIRouter()
    included.get("/{id}")(lambda id: id)
    site.include_router(included, prefix="/items")

    [route] = getattr(fastapi.routing, "iter_route_contexts", list)(site.routes)
    assert route.path_regex.match("/items/7")
    assert (route.path, "methods" in dir(getattr(route, "original_route", route))) == ("/items/{id}", True)


@pytest.mark.parametrize(
    ("path", "status", "resource"),
    [
        ("/api/7", 200, "/api/{id}"),
        ("/api/7/", 307, "<unmatched>"),
        ("/", 200, "/{path}"),
        ("/app.js", 200, "/{path}"),
        ("/staff/uix", 404, "/{path}"),
        ("/staff/ui", 307, "/staff/ui/{path}"),
        ("/staff/ui/app.js", 200, "/staff/ui/{path}"),
    ],
)
def test_fastapi_keeps_frontends_apart_from_its_routes(app, tmp_path, path, status, resource):
    site, included = fastapi.FastAPI(openapi_url=None), fastapi.APIRouter()
    if not hasattr(site, "frontend"):
        pytest.skip("this release of FastAPI has no frontends")
    for name in ("index.html", "app.js"):
        (tmp_path / name).write_text(name)
    site.frontend("/", directory=tmp_path)
    included.frontend("/ui", directory=tmp_path)
    site.include_router(included, prefix="/staff")
    site.get("/api/{id}")(lambda id: id)

    answer = asyncio.run(AsgiSite(forkmeter.asgi.Middleware(site), None).serve(path))

    assert (answer.status, app.figures(resource).calls, app.figures().calls) == (status, 1, 1)


def test_the_errors_for_a_client_that_left_keep_their_names():
    from uvicorn.protocols.utils import ClientDisconnected

    assert (ClientDisconnect.__name__, ClientDisconnected.__name__) == forkmeter._web.asgi._CLIENT_LEFT


def test_django_reads_a_body_from_its_stream_and_notes_that_it_has():
    request = WSGIRequest(create_environ(method="POST", data=b"12345"))
    assert request._read_started is False
    request._stream = io.BytesIO(b"other")

    assert (request.body, request._body, request._read_started) == (b"other", b"other", True)


def test_django_keeps_the_file_that_it_gives_to_the_server():
    file = io.BytesIO(b"12345")

    assert FileResponse(file).file_to_stream is file


@pytest.mark.parametrize(
    "method",
    [
        ScheduledItem.__init__,
        TimeoutScheduler.schedule,
        TimeoutScheduler.schedule_relative,
        NewThreadScheduler.schedule_periodic,
    ],
)
def test_rx_names_the_scheduled_work_action(method):
    assert "action" in inspect.signature(method).parameters


def test_rx_appends_each_event_to_a_list_named_queue():
    observer = ScheduledObserver(None, None)
    observer.queue = queue = []
    observer.on_next(1)

    assert [callable(event) for event in queue] == [True]
