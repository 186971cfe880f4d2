"""A refusal is never taken for a failure, and a failure never for a refusal."""

import asyncio
import logging
from types import ModuleType

import anyio
import fastapi
import flask
import pytest
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.test import override_settings
from django.urls import path
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.responses import Response

import forkmeter.asgi
import forkmeter.wsgi
from forkmeter.flask import Forkmeter
from tests.adapters import sites
from tests.adapters.plain_sites import PLAIN, plain, wrapped
from tests.adapters.sites import SITES, AsgiSite, WsgiSite
from tests.support.calls import call

ORDER = "/shop/orders/7"


@pytest.fixture(autouse=True)
def closed(app):
    forkmeter.load_rules("flow", [{"resource": "db.query", "count": 0}])


def query(*request):
    call("db.query")


def grouping(*others):
    """In place of `call`, as if two tasks of a group had made it."""

    async def fail(error):
        raise error

    async def both(refusal):
        try:
            async with anyio.create_task_group() as tasks:
                for error in (refusal, *others):
                    tasks.start_soon(fail, error)
        except Exception as group:
            return group

    def grouped(resource):
        try:
            call(resource)
        except forkmeter.Blocked as blocked:
            with anyio.from_thread.start_blocking_portal() as portal:
                raise portal.call(both, blocked) from None

    return grouped


@pytest.mark.parametrize("framework", PLAIN)
def test_a_group_of_refusals_is_a_refusal(app, automatic, monkeypatch, framework):
    monkeypatch.setattr(sites, "call", grouping(forkmeter.Blocked("flow")))

    assert plain(framework).request(ORDER).status == 429
    assert (app.figures(inbound=True).response_codes, app.figures().errors) == ({"429": 1}, 0)


@pytest.mark.parametrize("framework", ["flask", "quart"])
def test_a_refusal_in_a_hook_after_the_view(app, automatic, framework):
    site = plain(framework)
    site.app.after_request(lambda response: (response.status_code == 200 and query()) or response)

    assert site.request("/healthz").status == 429
    assert (app.figures(inbound=True).response_codes, app.figures().errors) == ({"429": 1}, 0)


@pytest.mark.parametrize("framework", ["flask", "django", "falcon", "litestar", "quart"])
def test_a_group_with_a_failure_in_it_is_a_failure(automatic, monkeypatch, framework):
    monkeypatch.setattr(sites, "call", grouping(KeyError("crash")))

    assert plain(framework).request(ORDER).status == 500


@pytest.mark.parametrize("is_grouped", [False, True])
@pytest.mark.parametrize("framework", PLAIN)
def test_an_app_that_is_wrapped_from_outside(app, monkeypatch, framework, is_grouped):
    if is_grouped:
        monkeypatch.setattr(sites, "call", grouping())
    site = wrapped(framework)

    assert [site.request(each).status for each in (ORDER, "/crash")] == [429, 500]
    assert app.figures(inbound=True).response_codes == {"429": 1, "500": 1}


def test_a_wsgi_app_that_is_a_generator():
    def view(environ, start_response):
        query()
        start_response("200 OK", [])
        yield b"ok"

    assert WsgiSite(forkmeter.wsgi.Middleware(view), None).request("/").status == 429


@pytest.mark.parametrize("is_ours_first", [False, True])
@pytest.mark.parametrize("extension", ["flask_restful", "flask_restx"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_flask_extensions_that_take_over_errors(extension, is_ours_first):
    module, site = pytest.importorskip(extension), flask.Flask(__name__)
    ours = Forkmeter(site if is_ours_first else None)
    api = module.Api(site)
    ours.init_app(site)
    for name, view in (("pay", query), ("closed", lambda self: {}), ("crash", sites.crash)):
        api.add_resource(type(name, (module.Resource,), {"get": view}), f"/{name}")
    forkmeter.load_rules("flow", [{"resource": each, "count": 0} for each in ("db.query", "/closed")])

    answers = [WsgiSite(site, None).request(each).status for each in ("/pay", "/closed", "/crash")]

    assert answers == [429, 429, 500]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_flask_restx_may_answer_refusals_itself():
    restx, site = pytest.importorskip("flask_restx"), flask.Flask(__name__)
    Forkmeter(site)
    api = restx.Api(site)
    api.add_resource(type("Pay", (restx.Resource,), {"get": query}), "/pay")
    api.errorhandler(forkmeter.Blocked)(lambda blocked: ({}, 418))

    assert WsgiSite(site, None).request("/pay").status == 418


def test_a_blueprints_handler_for_anything_and_a_hook_after_the_view(app):
    site, shop = flask.Flask(__name__), flask.Blueprint("shop", __name__)
    shop.get("/pay")(query)
    shop.errorhandler(Exception)(lambda error: ("oops", 500))
    site.register_blueprint(shop)
    site.get("/late")(lambda: flask.after_this_request(query) and "ok")
    Forkmeter(site)

    assert [WsgiSite(site, None).request(each).status for each in ("/pay", "/late")] == [429, 429]
    assert app.figures(inbound=True).response_codes == {"429": 2}


async def passing(request, call_next):
    return await call_next(request)


async def catching_all(request, call_next):
    try:
        return await call_next(request)
    except Exception:
        return Response("oops", 500)


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize("middleware", [None, passing, catching_all])
@pytest.mark.parametrize("debug", [False, True])
def test_a_mounted_fastapi_app(app, middleware, debug, method):
    outer, inner, failures = fastapi.FastAPI(), fastapi.FastAPI(debug=debug), []
    inner.add_route("/pay", query, [method])
    inner.add_route("/crash", sites.crash, [method])
    inner.add_exception_handler(Exception, lambda request, error: failures.append(error) or Response("", 500))
    outer.mount("/v2", inner)
    for each in (outer, inner) if middleware else ():
        each.add_middleware(BaseHTTPMiddleware, dispatch=middleware)
    outer.add_middleware(forkmeter.asgi.Middleware, on_blocked=lambda scope, blocked: Response("later", 418))
    site = AsgiSite(outer, None)

    refused = site.request("/v2/pay", method)

    assert (refused.status, refused.body, failures) == (418, b"later", [])
    assert site.request("/v2/crash", method).status == 500
    assert (app.figures("/v2/pay").response_codes, app.figures("/v2/pay").errors) == ({"418": 1}, 0)


def test_an_apps_own_answer_to_a_refusal_stands(monkeypatch):
    async def own(request, call_next):
        try:
            return await call_next(request)
        except forkmeter.Blocked:
            return Response("mine", 418)

    by_middleware, by_handler = sites.make_fastapi(), sites.make_fastapi()
    by_middleware.add_middleware(BaseHTTPMiddleware, dispatch=own)
    by_handler.add_exception_handler(forkmeter.Blocked, lambda request, blocked: Response("mine", 418))
    monkeypatch.setattr(sites, "call", grouping())

    for each in (by_middleware, by_handler):
        assert asyncio.run(AsgiSite(sites.with_middleware(each), None).serve(ORDER)).status == 418


@pytest.mark.parametrize("framework", ["django", "django-async"])
@pytest.mark.parametrize("level", [logging.WARNING, logging.ERROR])
def test_django_logs_a_refusal_as_a_warning_which_it_does_not_mail(caplog, framework, level):
    caplog.set_level(level, "django.request")
    SITES[framework].request("/crash")
    forkmeter.load_rules("system", [{"qps": 0}])

    assert SITES[framework].request(ORDER).status == 503
    logged = [each.levelname for each in caplog.records if each.name == "django.request"]
    assert logged == ["ERROR", "WARNING"][: 1 + (level == logging.WARNING)]


def querying(get_response):
    return lambda request: query() or get_response(request)


class CatchingAll:
    def __init__(self, get_response):
        self.get_response = get_response

    def __call__(self, request):
        return self.get_response(request)

    def process_exception(self, request, error):
        return HttpResponse("oops", status=500)


@pytest.mark.parametrize("other", ["querying", "CatchingAll"])
def test_djangos_other_middleware(app, caplog, other):
    with override_settings(MIDDLEWARE=["forkmeter.django.Middleware", f"{__name__}.{other}"]):
        assert WsgiSite(get_wsgi_application(), None).request(ORDER).status == 429

    assert (app.figures().errors, [each for each in caplog.records if each.exc_info]) == (0, [])


def test_the_handlers_for_anything_of_rest_framework_and_ninja():
    from ninja import NinjaAPI
    from rest_framework import response, views

    class Pay(views.APIView):
        authentication_classes, get = (), query

        def get_exception_handler(self):
            return lambda error, context: response.Response(status=500)

    api, urls = NinjaAPI(urls_namespace="refusals"), ModuleType("urls")
    api.get("/pay")(lambda request: query())
    api.add_exception_handler(Exception, lambda request, error: HttpResponse(status=500))
    urls.urlpatterns = [path("rest", Pay.as_view()), path("ninja/", api.urls)]

    with override_settings(ROOT_URLCONF=urls):
        assert [SITES["django"].request(each).status for each in ("/rest", "/ninja/pay")] == [429, 429]
