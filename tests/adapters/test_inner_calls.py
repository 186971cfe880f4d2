"""Wherever in a request a call is made, the breakdown has it under that request, and not as its own time."""

import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

import a2wsgi
import connexion
import falcon
import falcon.asgi
import fastapi
import flask
import litestar
import pytest
import quart
from asgiref.wsgi import WsgiToAsgi
from django import http
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.test import override_settings
from django.urls import path
from django.utils.deprecation import MiddlewareMixin
from litestar.di import Provide
from litestar.response import Stream
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.responses import Response, StreamingResponse
from uvicorn.middleware.wsgi import _WSGIMiddleware

import forkmeter
from forkmeter_collector._reader import Reader
from tests.adapters.sites import AsgiSite, WsgiSite, with_extension
from tests.support.metrics import scrape
from tests.support.processes import DEADLINE

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:async_to_sync was passed")

made = []
one_at_a_time = threading.Lock()  # a body's first chunk is made beside the middleware


def work(name):
    """A call of two seconds, and one second of the request's own."""
    with one_at_a_time:
        made.append(name)
        with forkmeter.entry(name):
            forkmeter._native.attached().advance(2 * 10**9)
        forkmeter._native.attached().advance(10**9)


def doing(name):
    return lambda *_: work(name)


def awaiting(name):
    async def hook(*_):
        work(name)

    return hook


def chunks():
    work("chunk")
    yield b"a"
    work("chunk")


async def async_chunks():
    for chunk in chunks():
        yield chunk


def in_a_pool():
    with ThreadPoolExecutor() as pool:
        pool.submit(work, "pool").result()


async def in_threads():
    await asyncio.to_thread(work, "thread")
    await asyncio.get_running_loop().run_in_executor(None, work, "pool")
    await asyncio.create_task(awaiting("task")())


def around(app):
    async def middleware(scope, receive, send):
        async def sending(message):
            if message["type"] == "http.response.start":
                work("after")
            await send(message)

        work("before")
        await app(scope, receive, sending)

    return middleware


async def dispatch(request, call_next):
    work("before")
    response = await call_next(request)
    work("after")
    return response


def make_flask():
    app = flask.Flask(__name__)
    app.before_request(doing("hook"))
    app.after_request(lambda response: work("hook") or response)
    app.add_url_rule("/sync", "sync", lambda: work("view") or in_a_pool() or chunks())

    @app.get("/async")
    async def view():
        await in_threads()
        return chunks()

    return app


def sync_middleware(get_response):
    def middleware(request):
        work("before")
        response = get_response(request)
        work("after")
        return response

    return middleware


class Hooks(MiddlewareMixin):
    process_request, process_view = doing("session"), doing("hook")

    def process_response(self, request, response):
        work("save")
        return response


def django_view(request):
    work("view")
    in_a_pool()
    return http.StreamingHttpResponse(chunks() if "wsgi.version" in request.META else async_chunks())


async def async_django_view(request):
    await in_threads()
    return http.HttpResponse()


URLS = ModuleType("urls")
URLS.urlpatterns = [path("sync", django_view), path("async", async_django_view)]


def make_django(get_application, *first, **options):
    with override_settings(
        MIDDLEWARE=[*first, f"{__name__}.Hooks", f"{__name__}.sync_middleware"], FORKMETER=options
    ):
        return get_application()


def with_middleware(app):
    app.add_middleware(BaseHTTPMiddleware, dispatch=dispatch)
    app.add_middleware(around)
    return app


def make_fastapi():
    def session():
        work("open")
        yield

    app = fastapi.FastAPI(dependencies=[fastapi.Depends(session), fastapi.Depends(lambda: work("user"))])
    app.get("/sync")(lambda: work("view") or in_a_pool() or StreamingResponse(chunks()))

    @app.get("/async")
    async def view():
        await in_threads()
        return StreamingResponse(async_chunks())

    return with_middleware(app)


def make_litestar():
    @litestar.get("/sync", sync_to_thread=True)
    def sync_view(user: None) -> Stream:
        work("view")
        return Stream(chunks())

    @litestar.get("/async")
    async def view() -> Stream:
        await in_threads()
        return Stream(async_chunks())

    def user() -> None:
        work("user")

    return litestar.Litestar(
        [sync_view, view],
        middleware=[around],
        before_request=awaiting("hook"),
        dependencies={"user": Provide(user, sync_to_thread=True)},
        logging_config=None,
        openapi_config=None,
    )


def make_falcon():
    class Both:
        process_request, process_resource, process_response = map(doing, ("before", "hook", "after"))

        def on_get(self, request, response):
            in_a_pool()
            response.stream = chunks()

    app = falcon.App(middleware=[Both()])
    app.add_route("/sync", Both())
    app.add_route("/async", Both())
    return app


def make_async_falcon():
    class Both:
        process_request, process_resource, process_response = map(awaiting, ("before", "hook", "after"))

        async def on_get(self, request, response):
            await (falcon.sync_to_async(work, "view") if request.path == "/sync" else in_threads())
            response.stream = async_chunks()

    app = falcon.asgi.App(middleware=[Both()])
    app.add_route("/sync", Both())
    app.add_route("/async", Both())
    return app


def make_quart():
    class Sessions(quart.sessions.SecureCookieSessionInterface):
        open_session = awaiting("session")

    app = quart.Quart(__name__)
    app.session_interface = Sessions()
    app.before_request(awaiting("hook"))
    app.after_request(lambda response: work("hook") or response)
    app.add_url_rule("/sync", "sync", lambda: work("view") or chunks())

    @app.get("/async")
    async def view():
        await in_threads()
        return async_chunks()

    return app


def make_connexion(kind):
    def view(*request):
        work("view")
        return "" if kind is connexion.FlaskApp else Response()

    app = kind(__name__)
    app.add_middleware(around)
    for name in ("/sync", "/async"):
        app.add_url_rule(name, name, view)
    return app


def mounting(inner):
    outer = fastapi.FastAPI()
    outer.mount("/", inner)
    return AsgiSite(with_middleware(outer), None)


SITES = {
    "flask": lambda: WsgiSite(make_flask(), None),
    "django": lambda: WsgiSite(make_django(get_wsgi_application), None),
    "django-async": lambda: AsgiSite(make_django(get_asgi_application), None),
    "django wrapped": lambda: AsgiSite(
        forkmeter.asgi.Middleware(around(make_django(get_asgi_application))), None
    ),
    "fastapi": lambda: AsgiSite(make_fastapi(), None),
    "litestar": lambda: AsgiSite(make_litestar(), None),
    "falcon": lambda: WsgiSite(make_falcon(), None),
    "falcon-async": lambda: AsgiSite(make_async_falcon(), None),
    "quart": lambda: AsgiSite(make_quart(), None),
    "connexion": lambda: AsgiSite(make_connexion(connexion.AsyncApp), None),
    "connexion on flask": lambda: AsgiSite(make_connexion(connexion.FlaskApp), None),
    "mounted django": lambda: mounting(make_django(get_asgi_application)),
    "flask behind a2wsgi": lambda: mounting(a2wsgi.WSGIMiddleware(make_flask())),
    "flask behind asgiref": lambda: mounting(WsgiToAsgi(make_flask())),
    "flask behind uvicorn": lambda: mounting(_WSGIMiddleware(make_flask())),
}


@pytest.fixture(autouse=True)
def these_urls():
    made.clear()
    with override_settings(ROOT_URLCONF=URLS):
        yield


def rows(app):
    return {
        tuple(key): (totals.calls, totals.seconds, totals.own_seconds)
        for key, totals in Reader(app.name).breakdown().items()
    }


@pytest.mark.parametrize("route", ["/sync", "/async"])
@pytest.mark.parametrize("way", SITES)
def test_every_call_counts_under_its_request_and_the_rest_is_own_time(app, automatic, way, route):
    assert SITES[way]().request(route).status == 200

    inner = {(route, route, name): (made.count(name), 2 * made.count(name), 0) for name in made}
    assert len(inner) >= 3
    assert rows(app) == inner | {(route, "", ""): (1, 3 * len(made), len(made))}
    assert scrape(app.name).total("busy_seconds_total") == 3 * len(made)


def nested(get_response):
    def middleware(request):
        with forkmeter.entry("auth"):
            for number in range(3):
                with forkmeter.entry("db") as query:
                    if number == 0:
                        query.fail()
        return get_response(request)

    return middleware


def test_calls_before_the_route_keep_their_parents_and_errors(app):
    site = WsgiSite(
        make_django(get_wsgi_application, "forkmeter.django.Middleware", f"{__name__}.nested"), None
    )
    site.request("/nowhere")

    metrics, where = scrape(app.name), {"endpoint": "<unmatched>", "parent": "auth", "resource": "db"}
    assert [metrics.total(f"inner_{name}_total", **where) for name in ("calls", "errors")] == [3, 1]
    assert rows(app)["<unmatched>", "<unmatched>", "auth"] == (1, 0, 0)


def test_a_request_that_is_refused_or_excluded_further_in_is_no_endpoint_and_ends_its_busy_time(
    app, automatic
):
    forkmeter.load_rules("flow", [{"resource": "/sync", "count": 0}])
    refusing = WsgiSite(make_django(get_wsgi_application, f"{__name__}.nested"), None)
    excluding = mounting(a2wsgi.WSGIMiddleware(with_extension(make_flask(), exclude=["/sync"])))

    assert [site.request("/sync").status for site in (refusing, excluding)] == [429, 200]
    app.advance(seconds=100)
    assert rows(app) == {}
    assert scrape(app.name).total("busy_seconds_total") == (4 + 2) * 3  # the second, until it is excluded


def test_a_pools_job_takes_only_its_place_along_and_only_while_the_request_lasts(app, automatic):
    mine, has_ended = contextvars.ContextVar("mine", default="unset"), threading.Event()
    mine.set("set")
    with ThreadPoolExecutor(1) as pool:
        with forkmeter.entry("/", inbound=True):
            assert pool.submit(lambda **named: (mine.get(), named), job=1).result() == ("unset", {"job": 1})
            pool.submit(work, name="during").result()
            pool.submit(lambda: has_ended.wait(DEADLINE) and work("after"))
        has_ended.set()
        pool.submit(work, "unrelated")

    assert (made, rows(app).keys()) == (
        ["during", "after", "unrelated"],
        {("/", "", ""), ("/", "/", "during")},
    )
