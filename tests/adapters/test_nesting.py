"""A request that passes several adapters is one call, with the best route, every option and the client's status."""

import asyncio

import a2wsgi
import connexion
import falcon
import fastapi
import flask
import gevent
import httpx
import litestar
import pytest
from asgiref.wsgi import WsgiToAsgi
from django.contrib.staticfiles.handlers import StaticFilesHandler
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.test import override_settings
from litestar.exceptions import NotAuthorizedException
from litestar.middleware import DefineMiddleware
from starlette.applications import Starlette
from starlette.middleware import Middleware as Listed
from starlette.middleware.cors import CORSMiddleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import Response, StreamingResponse
from starlette.routing import Mount, Route, Router
from uvicorn.middleware.wsgi import _WSGIMiddleware
from werkzeug.middleware.dispatcher import DispatcherMiddleware

import forkmeter
from forkmeter import asgi, wsgi
from tests.adapters import sites
from tests.adapters.plain_sites import PLAIN, make_connexion, make_falcon, make_litestar, plain, wrapped
from tests.adapters.sites import OPTIONS, AsgiSite, WsgiSite, with_extension, with_middleware
from tests.support.metrics import scrape

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(params=["explicit", "automatic"])
def is_automatic(request):
    if request.param == "automatic":
        request.getfixturevalue("automatic")
    return request.param == "automatic"


def inbound(app, label="resource"):
    return scrape(app.name).by(label, inbound="true")


def limit(resource):
    forkmeter.load_rules("flow", [{"resource": resource, "count": 0}])


def mounting(inner, is_automatic):
    outer = fastapi.FastAPI()
    outer.mount("/t/{tenant}", inner)
    return AsgiSite(outer if is_automatic else with_middleware(outer), None)


@pytest.mark.parametrize(
    "framework", sorted(PLAIN.keys() - {"connexion", "falcon-async"})
)  # these take no {tenant}
def test_a_mounted_app_is_counted_and_limited_by_its_own_route(app, is_automatic, framework):
    if not is_automatic and framework in ("flask", "django", "django-async"):
        pytest.skip("it keeps its one name")
    inner = plain(framework)
    site = mounting(inner.app if type(inner) is AsgiSite else a2wsgi.WSGIMiddleware(inner.app), is_automatic)
    route = f"/t/{{tenant}}/shop/orders/{inner.id}"

    assert [site.request(f"/t/{name}/shop/orders/7").status for name in ("acme", "müller")] == [200, 200]
    limit(route)
    assert site.request("/t/acme/shop/orders/7").status == 429

    assert (inbound(app), app.figures(route).blocked) == ({route: 2}, 1)
    assert (app.figures("db.query").calls, app.parents("web")["db.query"]) == (2, route)


@pytest.mark.parametrize("bridge", [_WSGIMiddleware, a2wsgi.WSGIMiddleware, WsgiToAsgi])
def test_the_options_of_a_flask_app_hold_across_any_bridge(app, is_automatic, bridge):
    site = mounting(bridge(with_extension(sites.make_flask(), **OPTIONS)), is_automatic)

    site.request("/t/acme/echo", method="POST", body=b"abc", headers={"X-Caller": "mobile"})
    assert site.request("/t/acme/healthz").status == 200

    figures = app.figures("/t/{tenant}/echo", origin="mobile")
    assert (inbound(app), figures.received, figures.sent) == ({"/t/{tenant}/echo": 1}, 3, 3)


def test_connexion_in_a_mount(app, is_automatic):
    outer = Starlette(routes=[Mount("/v1", make_connexion(connexion.FlaskApp))])
    AsgiSite(outer if is_automatic else with_middleware(outer), None).request("/v1/shop/orders/7")

    assert (inbound(app), app.figures("db.query").calls) == ({"/v1/shop/orders/{id:int}": 1}, 1)


def test_a_view_that_hands_its_request_to_an_old_app(app, automatic):
    old = a2wsgi.WSGIMiddleware(sites.make_flask())
    AsgiSite(Starlette(routes=[Route("/{rest:path}", lambda request: old)]), None).request("/healthz")

    assert inbound(app) == {"/{rest:path}": 1}


def test_an_asgi_app_behind_wsgi(app, automatic):
    site = WsgiSite(wsgi.Middleware(a2wsgi.ASGIMiddleware(sites.make_fastapi())), None)

    assert site.request("/shop/orders/7").body == b"order 7"
    assert inbound(app) == {"/shop/orders/{id}": 1}


def test_an_app_mounted_in_litestar(app, automatic):
    inner = Starlette(
        routes=[Route("/orders/{id}/", sites.ASGI_VIEWS["/healthz"])]
    )  # Litestar adds the slash
    outer = litestar.Litestar([litestar.asgi("/v1", is_mount=True, copy_scope=False)(inner)])

    assert AsgiSite(outer, None).request("/v1/orders/7").status == 200
    assert inbound(app) == {"/v1/orders/{id}/": 1}


def teapot(request, blocked):
    return HttpResponse(status=418)


def django_with(middleware):
    with override_settings(MIDDLEWARE=middleware, FORKMETER=OPTIONS | {"on_blocked": teapot}):
        return WsgiSite(get_wsgi_application(), "<int:id>")


def around(app, name, kind, **options):
    setattr(app, name, kind(getattr(app, name), **options))
    return app


def behind_gzip(app):
    app.add_middleware(GZipMiddleware)
    return app


ASGI = OPTIONS | {"on_blocked": lambda scope, blocked: Response(status_code=418)}
WSGI = OPTIONS | {"on_blocked": lambda environ, blocked: flask.Response(status=418)}
EXPLICIT = {
    "flask": lambda: WsgiSite(with_extension(sites.make_flask(), **WSGI), "<int:id>"),
    "flask wsgi_app": lambda: WsgiSite(
        around(sites.make_flask(), "wsgi_app", wsgi.Middleware, **WSGI), "<int:id>"
    ),
    "django first": lambda: django_with(["forkmeter.django.Middleware"]),
    "django second": lambda: django_with(["tests.adapters.sites.slow_cache", "forkmeter.django.Middleware"]),
    "django by the setting alone": lambda: django_with([]),
    "fastapi": lambda: AsgiSite(with_middleware(sites.make_fastapi(), **ASGI), "{id}"),
    "fastapi second": lambda: AsgiSite(behind_gzip(with_middleware(sites.make_fastapi(), **ASGI)), "{id}"),
    "litestar": lambda: AsgiSite(
        make_litestar(middleware=[DefineMiddleware(asgi.Middleware, **ASGI)]), "{id}"
    ),
    "quart": lambda: AsgiSite(around(plain("quart").app, "asgi_app", asgi.Middleware, **ASGI), "<int:id>"),
    "connexion on flask": lambda: AsgiSite(
        with_middleware(make_connexion(connexion.FlaskApp), **ASGI), "{id:int}"
    ),
    "connexion": lambda: AsgiSite(with_middleware(make_connexion(), **ASGI), "{id:int}"),
} | {
    f"{name} wrapped": lambda name=name: wrapped(name, **ASGI if PLAIN[name][1] is AsgiSite else WSGI)
    for name in PLAIN
}


@pytest.mark.parametrize("way", EXPLICIT)
def test_the_users_options_hold_under_the_automatic_adapter(app, automatic, caplog, way):
    site = EXPLICIT[way]()
    route = f"/shop/orders/{site.id}"

    statuses = [
        site.request(path, headers={"X-Caller": "mobile"}).status for path in ("/healthz", "/shop/orders/7")
    ]
    for resource in ("db.query", route):
        limit(resource)
        statuses.append(site.request("/shop/orders/7", headers={"X-Caller": "mobile"}).status)

    figures = app.figures(route, origin="mobile")
    assert (statuses, inbound(app)) == ([200, 200, 418, 418], {route: 2})
    assert (figures.response_codes, figures.blocked, figures.errors) == ({"200": 1, "418": 1}, 1, 0)
    assert [record for record in caplog.records if record.name == "forkmeter"] == []


@pytest.mark.parametrize("way", ["litestar", "quart", "connexion", "connexion on flask"])
def test_our_middleware_among_a_frameworks_own_finds_the_route_and_answers_refusals(app, way):
    site = EXPLICIT[way]()
    limit("db.query")

    assert (site.request("/shop/orders/7").status, inbound(app)) == (418, {f"/shop/orders/{site.id}": 1})


@pytest.mark.parametrize("framework", PLAIN)
def test_the_users_own_name_for_a_request_wins_and_is_limited_before_the_app(app, automatic, framework):
    site = wrapped(framework, resource=lambda request: "mine")
    site.request("/shop/orders/7")
    limit("mine")

    assert site.request("/shop/orders/7").status == 429
    assert (inbound(app), app.figures("db.query").calls) == ({"mine": 1}, 1)


def test_middleware_on_a_mount_or_a_route_keeps_its_options(app, automatic):
    ours = [Listed(asgi.Middleware, origin_header="X-Caller")]
    view = sites.ASGI_VIEWS["/healthz"]
    routes = [
        Mount("/m/{m}", routes=[Route("/{id}", view)], middleware=ours),
        Route("/r/{id}", view, middleware=ours),
        Mount("/files", asgi.Middleware(Response(), origin_header="X-Caller")),
    ]
    site = AsgiSite(Starlette(routes=routes), None)
    for path in ("/m/1/2", "/r/1", "/files/a.css"):
        site.request(path, headers={"X-Caller": "mobile"})

    assert inbound(app) == {"/m/{m}/{id}": 1, "/r/{id}": 1, "/files/{path}": 1}
    assert inbound(app, "origin") == {"mobile": 3}


def test_a_mount_that_the_outer_adapter_excludes_is_left_to_the_users_inner_one(app, automatic):
    outer = with_middleware(fastapi.FastAPI(), exclude=["/old/*", "/off/*"])
    outer.mount("/old", _WSGIMiddleware(with_extension(sites.make_flask())))
    outer.mount("/off", _WSGIMiddleware(sites.make_flask()))

    assert [AsgiSite(outer, None).request(f"/{name}/healthz").status for name in ("old", "off")] == [200, 200]
    assert inbound(app) == {"/old/healthz": 1}


class Opaque:
    def __init__(self, app):
        self.hidden = app

    async def __call__(self, scope, receive, send):
        await self.hidden(scope, receive, send)


def test_an_adapter_that_cannot_be_seen_counts_nothing_twice_and_says_so(app, is_automatic, caplog):
    site = mounting(Opaque(_WSGIMiddleware(with_extension(sites.make_flask(), **OPTIONS))), is_automatic)
    site.request("/t/acme/shop/orders/7")

    assert inbound(app) == {"/t/{tenant}/{path}": 1}
    assert "origin and exclude are ignored" in caplog.text


def test_an_opaque_app_counts_once_under_the_outer_name(app, automatic):
    AsgiSite(asgi.Middleware(Opaque(_WSGIMiddleware(sites.make_flask()))), None).request("/healthz")
    bridge = a2wsgi.ASGIMiddleware(Opaque(sites.make_fastapi()))
    WsgiSite(wsgi.Middleware(bridge), None).request("/healthz")

    assert inbound(app) == {"asgi": 1, "wsgi": 1}


def test_dispatchers_generators_and_plain_functions_are_seen_through(app, automatic):
    def other(environ, start_response):
        start_response("200 OK", [])
        return [b"other"]

    with override_settings(STATIC_URL="/static/"):
        mounts = {"/f": sites.make_flask(), "/d": StaticFilesHandler(plain("django").app)}
    dispatcher = DispatcherMiddleware(other, mounts)

    def lazily(environ, start_response):
        yield from dispatcher(environ, start_response)

    site = WsgiSite(wsgi.Middleware(lazily), None)
    bodies = [site.request(path).body for path in ("/f/shop/orders/1", "/d/shop/orders/2", "/else")]
    limit("wsgi")

    assert (bodies, site.request("/else").status) == ([b"order 1", b"order 2", b"other"], 429)
    assert inbound(app) == {"/f/shop/orders/<int:id>": 1, "/d/shop/orders/<int:id>": 1, "wsgi": 1}


def test_a_request_that_a_view_makes_in_process_is_a_call_of_its_own(app, automatic):
    outer, inner = fastapi.FastAPI(), sites.make_fastapi()

    @outer.get("/batch")
    async def batch():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(inner)) as client:
            return (await client.get("http://localhost/healthz")).text

    AsgiSite(outer, None).request("/batch")
    assert inbound(app) == {"/batch": 1, "/healthz": 1}


def answering(app):
    async def forever():
        while True:
            yield b"more"

    answers = {
        "/shop/orders/7": Response("", 401),
        "/healthz": Response(),
        "/endless": StreamingResponse(forever()),
    }
    return lambda scope, *rest: answers.get(scope["path"], app)(scope, *rest)


def test_a_request_that_is_answered_before_the_users_middleware_counts_with_its_options(app, automatic):
    inner = with_middleware(sites.make_fastapi(), **OPTIONS)
    inner.add_middleware(answering)
    site = AsgiSite(inner, None)
    site.request("/shop/orders/7", headers={"X-Caller": "mobile"})
    site.request("/healthz")
    limit("<unmatched>")

    assert site.request("/endless").status == 429
    assert app.figures("/shop/orders/{id}", origin="mobile").response_codes == {"401": 1}
    assert inbound(app) == {"/shop/orders/{id}": 1}


def test_litestar_keeps_the_users_options_where_it_runs_no_middleware(app, automatic):
    ours = DefineMiddleware(asgi.Middleware, origin_header="X-Caller", exclude=["/favicon.ico"])
    site = AsgiSite(make_litestar(middleware=[answering, ours]), None)
    for path in ("/favicon.ico", "/nowhere", "/echo", "/shop/orders/7"):
        site.request(path, headers={"X-Caller": "mobile"})

    assert (inbound(app, "response_code"), inbound(app, "origin")) == (
        {"404": 1, "405": 1, "401": 1},
        {"mobile": 3},
    )


@pytest.mark.parametrize("framework", ["django-async", "quart"])
def test_a_request_whose_client_leaves_before_the_answer_is_cancelled(app, automatic, monkeypatch, framework):
    if framework == "django-async":
        pytest.importorskip("django", minversion="5")  # which first cancels a view
    inbox = asyncio.Queue()

    async def view(*request):
        inbox.put_nowait({"type": "http.disconnect"})
        await asyncio.Event().wait()

    site = wrapped(framework)
    if framework == "quart":
        site.app.app.view_functions["healthz"] = view
    else:
        monkeypatch.setattr(sites.urlpatterns[2], "callback", view)
    site.request("/healthz", inbox=inbox)

    assert (app.figures("/healthz").response_codes, app.figures().errors) == ({"cancelled": 1}, 0)


def test_a_gevent_timeout_in_a_view_is_the_500_that_the_server_sends(app, automatic):
    def view():
        raise gevent.Timeout

    site = flask.Flask(__name__)
    site.get("/")(view)
    with pytest.raises(gevent.Timeout):
        WsgiSite(site, None).request("/")

    assert (app.figures("/").response_codes, app.figures().errors) == ({"500": 1}, 1)


def test_an_app_that_cannot_be_metered_is_served_with_one_warning(app, automatic, monkeypatch, caplog):
    monkeypatch.delattr("forkmeter._web.asgi.Exchange")
    monkeypatch.delattr("forkmeter.flask.Exchange")

    for framework in ("flask", "starlette", "quart", "connexion"):
        site = plain(framework)
        assert [site.request("/healthz").status for _ in range(2)] == [200, 200]

    assert (app.figures().calls, caplog.text.count("cannot meter this")) == (0, 4)


def unprefixed_fastapi():
    def unprefix(app):
        return lambda scope, *rest: app(scope | {"path": scope["path"].removeprefix("/v1")}, *rest)

    app = sites.make_fastapi()
    app.add_middleware(unprefix)
    return AsgiSite(app, "{id}")


def unprefixed_falcon():
    class Unprefix:
        def process_request(self, request, response):
            request.path = request.path.removeprefix("/v1")

    return WsgiSite(make_falcon(falcon.App, middleware=[Unprefix()]), "{id:int}")


@pytest.mark.parametrize("make", [unprefixed_fastapi, unprefixed_falcon])
def test_a_path_that_the_apps_middleware_changes_is_routed_and_limited_afterwards(app, automatic, make):
    site = make()
    site.request("/v1/shop/orders/7")
    limit(route := f"/shop/orders/{site.id}")

    assert site.request("/v1/shop/orders/7").status == 429
    assert (inbound(app), app.figures("db.query").calls) == ({route: 1}, 1)


def flask_answering(status):
    app = with_extension(sites.make_flask())
    app.register_error_handler(500, lambda error: ("sorry", status))
    return WsgiSite(app, None)


def fastapi_answering(status):
    app = with_middleware(sites.make_fastapi())
    app.add_middleware(GZipMiddleware)
    app.add_middleware(CORSMiddleware, allow_origins=["*"])
    app.add_exception_handler(Exception, lambda request, error: Response("sorry", status))
    return AsgiSite(app, None)


def litestar_answering(status):
    def refusing(app):
        async def refuse(scope, receive, send):
            raise NotAuthorizedException

        return refuse

    handlers = {401: lambda request, error: litestar.Response("sorry", status_code=status)}
    return AsgiSite(make_litestar(middleware=[asgi.Middleware, refusing], exception_handlers=handlers), None)


def connexion_answering(status):
    app = with_middleware(make_connexion(connexion.FlaskApp))
    answer = connexion.lifecycle.ConnexionResponse(status, body="sorry")
    app.add_error_handler(KeyError, lambda request, error: answer)
    return AsgiSite(app, None)


@pytest.mark.parametrize(("status", "errors"), [(409, 0), (503, 1)])
@pytest.mark.parametrize(
    "make", [flask_answering, fastapi_answering, litestar_answering, connexion_answering]
)
def test_a_status_that_is_made_from_an_exception_outside_our_adapter(app, is_automatic, make, status, errors):
    answer = make(status).request("/crash", headers={"Origin": "http://localhost", "Accept-Encoding": "gzip"})

    figures = app.figures("/crash")
    assert (answer.status, figures.response_codes, figures.errors) == (status, {str(status): 1}, errors)
    assert (figures.sent, figures.in_flight) == (len(answer.body), 0)


def test_an_exception_that_nothing_in_sight_answers_is_a_500_when_its_task_ends(app):
    kept = []

    async def swallow(scope, receive, send):
        try:
            await asgi.Middleware(Router([Route("/crash", sites.crash)]))(scope, receive, lambda m: send(m))
        except KeyError as error:
            kept.append(error)

    AsgiSite(swallow, None).request("/crash")
    figures = app.figures("/crash")
    assert (figures.response_codes, figures.errors, figures.in_flight, len(kept)) == ({"500": 1}, 1, 0, 1)


def test_flask_in_testing_mode_raises_and_counts_a_500(app, automatic):
    site = sites.make_flask()
    site.testing = True
    with pytest.raises(KeyError):
        site.test_client().get("/crash")

    assert (app.figures("/crash").response_codes, app.figures("/crash").errors) == ({"500": 1}, 1)
