"""The site of sites.py in each framework, with nothing of ours in it."""

import asyncio
import logging
from functools import partial
from pathlib import Path
from typing import Annotated

import connexion
import falcon
import falcon.asgi
import litestar
import quart
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.test import override_settings
from litestar.params import PathParameter
from litestar.response import File, Stream
from starlette import responses

import forkmeter.asgi
import forkmeter.wsgi
from tests.adapters import sites
from tests.adapters.sites import AsgiSite, WsgiSite, async_chunks, chunks, crash, order


def make_django(get_application):
    with override_settings(MIDDLEWARE=[], FORKMETER={}):
        return get_application()


def make_litestar(**options):
    @litestar.get("/{id:int}")
    async def view(id: Annotated[int, PathParameter()]) -> str:
        return order(id)

    @litestar.post("/echo", status_code=200)
    async def echo(request: litestar.Request) -> bytes:
        return await request.body()

    def route(path, answer):
        async def handler() -> litestar.Response:
            return answer()

        return litestar.get(path)(handler)

    shop = litestar.Router("/shop", route_handlers=[litestar.Router("/orders", route_handlers=[view])])
    others = [
        route("/healthz", lambda: litestar.Response("ok")),
        route("/crash", crash),
        route("/stream", lambda: Stream(async_chunks())),
        route("/file", lambda: File(__file__)),
    ]
    return litestar.Litestar([shop, echo, *others], logging_config=None, openapi_config=None, **options)


class FalconViews:
    def on_get_order(self, request, response, id):
        response.text = order(id)

    def on_get_healthz(self, request, response):
        response.text = "ok"

    def on_get_crash(self, request, response):
        crash()

    def on_post_echo(self, request, response):
        response.data = request.bounded_stream.read()

    def on_get_stream(self, request, response):
        response.stream = chunks()

    def on_get_file(self, request, response):
        response.set_stream(open(__file__, "rb"), Path(__file__).stat().st_size)  # noqa: SIM115


class AsyncFalconViews:
    async def on_get_order(self, request, response, id):
        response.text = order(id)

    async def on_get_healthz(self, request, response):
        response.text = "ok"

    async def on_get_crash(self, request, response):
        crash()

    async def on_post_echo(self, request, response):
        response.data = await request.stream.read()

    async def on_get_stream(self, request, response):
        response.stream = async_chunks()

    async def on_get_file(self, request, response):
        response.data = Path(__file__).read_bytes()


def make_falcon(kind, **options):
    app, views = kind(**options), AsyncFalconViews() if kind is falcon.asgi.App else FalconViews()
    app.add_route("/shop/orders/{id:int}", views, suffix="order")
    for name in ("healthz", "crash", "echo", "stream", "file"):
        app.add_route(f"/{name}", views, suffix=name)
    return app


def awaited(view):
    async def run(**arguments):
        answer = view(**arguments)
        return await answer if asyncio.iscoroutine(answer) else answer

    return run


def make_quart():
    app, shop = quart.Quart(__name__), quart.Blueprint("shop", __name__)
    shop.add_url_rule("/orders/<int:id>", "order", awaited(order))
    app.register_blueprint(shop, url_prefix="/shop")
    app.add_url_rule("/healthz", "healthz", awaited(lambda: "ok"))
    app.add_url_rule("/crash", "crash", awaited(crash))
    app.add_url_rule("/echo", "echo", awaited(lambda: quart.request.get_data()), methods=["POST"])
    app.add_url_rule("/stream", "stream", awaited(async_chunks))
    app.add_url_rule("/file", "file", awaited(lambda: quart.send_file(__file__)))
    return app


def make_connexion(kind=connexion.AsyncApp):
    """Orders and /crash are in specifications, and the rest are the framework's own routes."""
    views = {"order": order, "crash": lambda: crash()}
    answer = {"200": {"description": "", "content": {"text/plain": {}}}}
    id = {"name": "id", "in": "path", "required": True, "schema": {"type": "integer", "maximum": 10**6}}
    app = kind(__name__, resolver=connexion.Resolver(views.get))
    for base, path, name, given in (("/shop", "/orders/{id}", "order", [id]), ("", "/crash", "crash", [])):
        paths = {path: {"get": {"operationId": name, "parameters": given, "responses": answer}}}
        info = {"title": name, "version": "1"}
        if base or kind is connexion.FlaskApp:
            app.add_api({"openapi": "3.0.0", "info": info, "paths": paths}, base_path=base, name=name)
    if kind is connexion.FlaskApp:
        app.add_url_rule("/pages/<name>", "page", lambda name: name)
        app.add_url_rule("/healthz", "healthz", lambda: "ok")
        return app

    async def echo(request):
        return responses.Response(await request.body())

    app.add_url_rule("/echo", "echo", echo, methods=["POST"])
    for path, view in sites.ASGI_VIEWS.items():
        app.add_url_rule(path, path, view)
    return app


logging.getLogger("connexion").setLevel(logging.CRITICAL)

# How to make the app, how to serve it, and how it spells the order's id.
PLAIN = {
    "flask": (sites.make_flask, WsgiSite, "<int:id>"),
    "django": (partial(make_django, get_wsgi_application), WsgiSite, "<int:id>"),
    "django-async": (partial(make_django, get_asgi_application), AsgiSite, "<int:id>"),
    "starlette": (sites.make_starlette, AsgiSite, "{id:int}"),
    "fastapi": (sites.make_fastapi, AsgiSite, "{id}"),
    "litestar": (make_litestar, AsgiSite, "{id}"),
    "falcon": (partial(make_falcon, falcon.App), WsgiSite, "{id:int}"),
    "falcon-async": (partial(make_falcon, falcon.asgi.App), AsgiSite, "{id:int}"),
    "quart": (make_quart, AsgiSite, "<int:id>"),
    "connexion": (make_connexion, AsgiSite, "{id:int}"),
}


def plain(framework):
    make, kind, id = PLAIN[framework]
    site = kind(make(), id)
    site.path_has_root = framework != "falcon-async"  # which would look for a route that has it too
    return site


def wrapped(framework, **options):
    """In our middleware, from outside."""
    site = plain(framework)
    site.app = (forkmeter.asgi if type(site) is AsgiSite else forkmeter.wsgi).Middleware(site.app, **options)
    return site
