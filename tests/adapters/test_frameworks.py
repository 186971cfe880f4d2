"""What is particular to one framework."""

import asyncio
import random
from contextlib import closing
from types import ModuleType

import connexion
import falcon.testing
import fastapi
import flask
import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.test import override_settings
from django.urls import include, path
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.routing import Host, Mount, Route, Router, WebSocketRoute

import forkmeter.wsgi
from forkmeter.asgi import Middleware
from forkmeter.flask import Forkmeter
from tests.adapters.plain_sites import PLAIN, make_connexion, plain
from tests.adapters.sites import SITES, AsgiSite, WsgiSite
from tests.support.calls import call
from tests.support.metrics import scrape


def asgi_site(app):
    return AsgiSite(app, None)


def saying(text):
    async def view(request):
        return Response(text)

    return view


def test_flask_hooks_run_inside_the_call_whenever_they_were_added(app):
    site = flask.Flask(__name__)
    site.before_request(lambda: call("auth"))
    site.add_url_rule("/", "index", lambda: ["not", "bytes"])
    Forkmeter(site, origin=lambda request: request.args.get("who"))
    Forkmeter(site)

    answer = WsgiSite(site, None).request("/?who=mobile")
    WsgiSite(site, None).request("/", method="HEAD")

    assert app.parents("web") == {"/": None, "auth": "/"}
    assert (app.figures("/").calls, app.figures("/", origin="mobile").calls) == (2, 1)
    assert app.figures("/").sent == len(answer.body)


@pytest.mark.parametrize("query", ["slow", "slow&cached"])
def test_django_times_the_other_middleware_and_names_what_it_answers(app, query):
    with override_settings(MIDDLEWARE=["forkmeter.django.Middleware", "tests.adapters.sites.slow_cache"]):
        WsgiSite(get_wsgi_application(), None).request(f"/years/2020/?{query}")

    assert app.figures(r"/years/(?P<year>\d+)/").seconds == 1


def test_django_names_a_misspelt_option():
    with (
        override_settings(FORKMETER={"excludes": []}),
        pytest.raises(ImproperlyConfigured, match="'excludes'"),
    ):
        get_wsgi_application()


@pytest.mark.parametrize("seed", range(20))
def test_the_template_is_that_of_the_route_which_starlette_runs(app, seed):
    rng = random.Random(seed)

    def routes(prefix, depth):
        for number in range(rng.randrange(2, 7)):
            parts = rng.choices(["a", "b", "a.b", "{%s}", "{%s:int}", "v{%s}"], k=rng.randrange(1, 3))
            path = "".join("/" + part.replace("%s", f"p{depth}{index}") for index, part in enumerate(parts))
            if depth and rng.random() < 0.3:
                yield Mount(path, routes=list(routes(prefix + path, depth - 1)))
            elif number % 5 == 4:
                yield WebSocketRoute(path, saying("never"))
            else:
                yield Route(path, saying(prefix + path), methods=[rng.choice(["GET", "POST"])])

    site, expected = asgi_site(Middleware(Router(list(routes("", 2)), redirect_slashes=False))), {}

    async def serve_all():
        for _ in range(300):
            path = "/" + "/".join(rng.choices(["a", "b", "1", "v1", "a.b", "axb"], k=rng.randrange(1, 5)))
            answer = await site.serve(path, rng.choice(["GET", "POST"]))
            if answer.status != 405:
                name = answer.body.decode() if answer.status == 200 else "<unmatched>"
                expected[name] = expected.get(name, 0) + 1

    asyncio.run(serve_all())
    metrics = scrape(app.name)
    unmatched = expected.pop("<unmatched>")
    assert (metrics.by("resource", response_code="200"), metrics.by("resource")["<unmatched>"]) == (
        expected,
        unmatched,
    )
    assert "<unmatched>" not in metrics.by("resource", response_code="405")


def test_hosts_foreign_mounts_and_routes_added_later(app):
    inner = Starlette(routes=[Route("/{page}", saying("admin"))])
    router = Starlette(routes=[Host("admin.example", inner), Mount("/static", Response("a file"))])
    site = asgi_site(Middleware(router))
    site.request("/users", headers={"Host": "admin.example"})
    site.request("/users")
    site.request("/static/css/site.css")
    router.add_route("/late", saying("late"))
    site.request("/late")

    assert set(app.parents("web")) == {"/{page}", "<unmatched>", "/static/{path}", "/late"}


@pytest.mark.filterwarnings("ignore:The `root_path` parameter")
@pytest.mark.parametrize("outer_too", [False, True])
def test_a_mounted_fastapi_app_counts_once_under_the_mounts_template(app, outer_too):
    inner, outer = fastapi.FastAPI(), fastapi.FastAPI(root_path="/api")
    inner.get("/items/{id}")(lambda id: id)
    inner.add_middleware(Middleware)
    outer.mount("/tenants/{tenant}", inner)

    assert (
        asgi_site(Middleware(outer) if outer_too else outer).request("/api/tenants/acme/items/7").status
        == 200
    )
    assert scrape(app.name).by("resource") == {"/api/tenants/{tenant}/items/{id}": 1}


def test_a_background_task_is_not_part_of_the_requests_time(app):
    asgi_site(Middleware(Response("done", background=BackgroundTask(app.advance, seconds=5)))).request("/")

    assert (app.figures("asgi").calls, app.figures("asgi").seconds) == (1, 0)


def test_a_body_of_undeclared_length_counts_as_it_is_read(app):
    SITES["fastapi"].request("/echo", method="POST", body=b"12345", headers={"Content-Length": ""})

    assert app.figures().received == 5


def test_a_client_that_leaves_while_its_body_is_read_is_no_error(app):
    async def reads(scope, receive, send):
        await fastapi.Request(scope, receive).body()

    async def gone():
        return {"type": "http.disconnect"}

    with pytest.raises(ClientDisconnect):
        asyncio.run(Middleware(reads)({"type": "http", "method": "POST", "headers": []}, gone, None))

    assert (app.figures().calls, app.figures().errors) == (1, 0)


@pytest.mark.parametrize("framework", sorted(PLAIN.keys() - {"flask", "quart"}))
def test_a_known_route_with_the_wrong_method_is_still_that_route(app, automatic, framework):
    site = plain(framework)
    site.request("/shop/orders/7", method="DELETE")

    assert app.figures(f"/shop/orders/{site.id}", request_code="DELETE").calls == 1


def test_connexion_over_flask_names_operations_before_it_validates_them(app, automatic):
    site = asgi_site(make_connexion(connexion.FlaskApp))
    statuses = [
        site.request(path).status for path in ("/shop/orders/7", "/shop/orders/9999999", "/pages/a", "/no")
    ]

    assert statuses == [200, 400, 200, 404]
    assert scrape(app.name).by("resource", inbound="true") == {
        "/shop/orders/{id:int}": 2,
        "/pages/<name>": 1,
        "<unmatched>": 1,
    }


@pytest.mark.parametrize("framework", ["falcon", "falcon-async"])
def test_falcons_own_client_still_tells_the_kind_of_app(app, automatic, framework):
    with closing(asyncio.new_event_loop()) as loop:
        asyncio.set_event_loop(loop)  # which Falcon expects on Python 3.10
        assert falcon.testing.simulate_get(plain(framework).app, "/healthz").text == "ok"
    asyncio.set_event_loop(None)
    assert app.figures("/healthz").calls == 1


def test_a_scope_that_a_test_made_without_headers_is_served(app, automatic):
    sent = []

    async def send(message):
        sent.append(message)

    site = Starlette(routes=[Route("/", saying("ok"))])
    asyncio.run(site({"type": "http", "method": "GET", "path": "/"}, None, send))

    assert (sent[-1]["body"], app.figures("/").calls) == (b"ok", 1)


def test_falcon_names_sinks_and_static_routes_by_their_prefixes(app, automatic, tmp_path):
    site = plain("falcon")
    site.app.add_sink(lambda request, response: None, "/proxy")
    site.app.add_static_route("/static", tmp_path)
    site.request("/proxy/a/b")
    site.request("/static/a.css")

    assert scrape(app.name).by("resource") == {"/proxy/{path}": 1, "/static/{path}": 1}


def test_django_rest_framework_and_ninja(app, automatic):
    from ninja import NinjaAPI
    from rest_framework import response, routers, viewsets

    class Books(viewsets.ViewSet):
        authentication_classes = ()

        def retrieve(self, request, pk):
            return response.Response(call("db.query"))

    router, api, urls = routers.SimpleRouter(), NinjaAPI(), ModuleType("urls")
    router.register("books", Books, basename="book")

    @api.get("/pens/{int:id}")
    def pen(request, id: int):
        call("db.query")

    urls.urlpatterns = [path("rest/", include(router.urls)), path("ninja/", api.urls)]
    site, paths = plain("django"), ("/rest/books/1/", "/ninja/pens/1")
    with override_settings(ROOT_URLCONF=urls):
        assert [site.request(each).status for each in paths] == [200, 200]
        forkmeter.load_rules("flow", [{"resource": "db.query", "count": 0}])
        assert [site.request(each).status for each in paths] == [429, 429]

    assert scrape(app.name).by("resource", inbound="true") == {
        "/rest/books/(?P<pk>[^/.]+)/": 2,
        "/ninja/pens/<int:id>": 2,
    }


def teapot(request, blocked):
    return HttpResponse(blocked.kind, status=418)


def test_each_adapter_takes_a_handler_for_refusals(app):
    forkmeter.load_rules("system", [{"qps": 0}])
    flask_app = flask.Flask(__name__)
    flask_app.after_request(lambda response: response.headers.update(Seen="yes") or response)
    Forkmeter(flask_app, on_blocked=lambda request, blocked: (blocked.kind, 418))
    with override_settings(FORKMETER={"on_blocked": "tests.adapters.test_frameworks.teapot"}):
        django_app = get_wsgi_application()
    wsgi = forkmeter.wsgi.Middleware(
        flask_app, on_blocked=lambda environ, blocked: flask.Response(blocked.kind, 418)
    )
    asgi = Middleware(Response(), on_blocked=lambda scope, blocked: Response(blocked.kind, 418))

    sites = [WsgiSite(flask_app, None), WsgiSite(django_app, None), WsgiSite(wsgi, None), asgi_site(asgi)]
    answers = [site.request("/crash") for site in sites]

    assert {(answer.status, answer.body) for answer in answers} == {(418, b"system")}
    assert ("Seen", "yes") in answers[0].headers


class Deadline(BaseException):
    pass


@pytest.mark.parametrize(("error", "errors"), [(Deadline(), 1), (forkmeter.Blocked("mine"), 0)])
def test_whatever_stops_a_body_before_its_first_byte_is_the_500_that_the_server_sends(app, error, errors):
    def view(environ, start_response):
        start_response("200 OK", [])
        yield b""
        raise error

    with pytest.raises(type(error)):
        WsgiSite(forkmeter.wsgi.Middleware(view), None).request("/")

    assert (app.figures("wsgi").response_codes, app.figures().errors) == ({"500": 1}, errors)
