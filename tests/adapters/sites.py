"""The same small site in each framework, and a minimal server for it that a test can watch and interrupt."""

import asyncio
import gc
import logging
from contextlib import suppress
from types import SimpleNamespace
from wsgiref.util import FileWrapper

import fastapi
import flask
from django import http
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.urls import include, path, re_path
from starlette import responses
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect
from starlette.routing import Mount, Route
from werkzeug.test import create_environ

import forkmeter.asgi
import forkmeter.flask
from tests.support.calls import call
from tests.support.processes import DEADLINE

OPTIONS = {"origin_header": "X-Caller", "exclude": ["/healthz"]}


def order(id):
    call("db.query")
    return f"order {id}"


def crash(*request):
    call("fragile")
    raise KeyError("crash")


def chunks():
    for _ in range(3):
        call("chunk")
        yield b"abc"


async def async_chunks():
    for chunk in chunks():
        yield chunk


def make_flask():
    app = flask.Flask(__name__)
    shop, orders = flask.Blueprint("shop", __name__), flask.Blueprint("orders", __name__)
    orders.get("/<int:id>")(order)
    shop.register_blueprint(orders, url_prefix="/orders")
    app.register_blueprint(shop, url_prefix="/shop")
    app.add_url_rule("/healthz", "healthz", lambda: "ok")
    app.add_url_rule("/crash", "crash", crash)
    app.add_url_rule("/echo", "echo", lambda: flask.request.get_data(), methods=["POST"])
    app.add_url_rule("/stream", "stream", chunks)
    app.add_url_rule("/file", "file", lambda: flask.send_file(__file__))
    return app


async def echo(request: fastapi.Request):
    return responses.Response(await request.body())


ASGI_VIEWS = {
    "/healthz": lambda *_: responses.Response("ok"),
    "/crash": crash,
    "/stream": lambda *_: responses.StreamingResponse(async_chunks()),
    "/file": lambda *_: responses.FileResponse(__file__),
}


def make_starlette():
    async def view(request):
        return responses.Response(order(request.path_params["id"]))

    routes = [Route(template, endpoint) for template, endpoint in ASGI_VIEWS.items()]
    shop = Mount("/shop", Starlette(routes=[Mount("/orders", routes=[Route("/{id:int}", view)])]))
    return Starlette(routes=[*routes, shop, Route("/echo", echo, methods=["POST"])])


def make_fastapi():
    async def view(id: int):
        return responses.Response(order(id))

    def without_arguments(endpoint):
        return lambda: endpoint()

    app, shop, orders = fastapi.FastAPI(), fastapi.APIRouter(), fastapi.APIRouter(prefix="/orders")
    orders.get("/{id}")(view)
    shop.include_router(orders)
    app.include_router(shop, prefix="/shop")
    app.post("/echo")(echo)
    for template, endpoint in ASGI_VIEWS.items():
        app.get(template)(without_arguments(endpoint))
    return app


def slow_cache(get_response):
    """A Django middleware that does some work of its own, and answers one route itself."""

    def middleware(request):
        if "slow" in request.GET:
            forkmeter._native.attached().advance(10**9)
        return http.HttpResponse("cached") if "cached" in request.GET else get_response(request)

    return middleware


def django_stream(request):
    return http.StreamingHttpResponse(chunks() if "wsgi.version" in request.META else async_chunks())


urlpatterns = [
    path("shop/", include([path("orders/<int:id>", lambda request, id: http.HttpResponse(order(id)))])),
    re_path(r"^years/(?P<year>\d+)/$", lambda request, year: http.HttpResponse(year)),
    path("healthz", lambda request: http.HttpResponse("ok")),
    path("crash", crash),
    path("echo", lambda request: http.HttpResponse(request.body)),
    path("stream", django_stream),
    path("file", lambda request: http.FileResponse(open(__file__, "rb"))),  # noqa: SIM115
]
settings.configure(
    ALLOWED_HOSTS=["localhost"],
    ROOT_URLCONF=__name__,
    MIDDLEWARE=["forkmeter.django.Middleware"],
    FORKMETER=OPTIONS,
    LOGGING_CONFIG=None,
    REST_FRAMEWORK={"UNAUTHENTICATED_USER": None},
)
logging.getLogger("django.request").setLevel(logging.ERROR)


class WsgiSite:
    def __init__(self, app, id):
        self.app, self.id = app, id

    def request(self, path, method="GET", body=None, headers=None, root="", on_chunk=len, leave_after=None):
        environ = create_environ(path, f"http://localhost{root}", method=method, data=body, headers=headers)
        answer = SimpleNamespace(body=b"")

        def start_response(status, headers, exc_info=None):
            answer.status, answer.headers = int(status[:3]), headers

        result = self.app(environ | {"wsgi.file_wrapper": FileWrapper}, start_response)
        answer.is_wrapped_file = isinstance(result, FileWrapper)
        for number, chunk in enumerate(result, 1):
            answer.body += chunk
            on_chunk(chunk)
            if number == leave_after:
                break
        getattr(result, "close", int)()
        return answer

    def flood(self, requests):
        environ = create_environ()
        for target, method in requests:
            body = self.app(environ | {"PATH_INFO": target, "REQUEST_METHOD": method}, lambda *_: None)
            list(body)
            getattr(body, "close", int)()


class AsgiSite(WsgiSite):
    path_has_root = True

    async def serve(
        self, path, method="GET", body=b"", headers=None, root="", on_chunk=len, leave_after=None, inbox=None
    ):
        headers = {
            "Host": "localhost",
            **({"Content-Length": str(len(body))} if body else {}),
            **(headers or {}),
        }
        scope = {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.3"},
            "http_version": "1.1",
            "scheme": "http",
            "method": method,
            "path": root + path if self.path_has_root else path,
            "root_path": root,
            "query_string": b"",
        }
        scope["headers"] = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
        answer, inbox = SimpleNamespace(body=b"", is_wrapped_file=None), inbox or asyncio.Queue()
        inbox.put_nowait({"type": "http.request", "body": body})

        async def send(message):
            if message["type"] == "http.response.start":
                answer.status = message["status"]
                answer.headers = [(name.decode(), value.decode()) for name, value in message["headers"]]
            elif message.get("body"):
                answer.body += message["body"]
                on_chunk(message["body"])
                if leave_after:
                    inbox.put_nowait({"type": "http.disconnect"})
                    await asyncio.sleep(0.2)  # a framework that listens cancels this
                    raise ClientDisconnect
            if message["type"] == "http.response.body" and not message.get("more_body"):
                asyncio.get_running_loop().call_later(0.01, inbox.put_nowait, {"type": "http.disconnect"})

        with suppress(KeyError, ClientDisconnect):  # Starlette answers 500, then raises for the server to log
            await asyncio.wait_for(self.app(scope, inbox.get, send), DEADLINE)
        return answer

    def request(self, *arguments, **options):
        answer = asyncio.run(self.serve(*arguments, **options))
        gc.collect()  # Django drops the response of a client that left without closing it
        return answer

    def flood(self, requests):
        async def serve_all():
            for target, method in requests:
                await self.serve(target, method)

        asyncio.run(serve_all())


def with_extension(app, **options):
    forkmeter.flask.Forkmeter(**options).init_app(app)
    return app


def with_middleware(app, **options):
    app.add_middleware(forkmeter.asgi.Middleware, **options)
    return app


SITES = {
    "flask": WsgiSite(with_extension(make_flask(), **OPTIONS), "<int:id>"),
    "django": WsgiSite(get_wsgi_application(), "<int:id>"),
    "django-async": AsgiSite(get_asgi_application(), "<int:id>"),
    "starlette": AsgiSite(forkmeter.asgi.Middleware(make_starlette(), **OPTIONS), "{id:int}"),
    "fastapi": AsgiSite(with_middleware(make_fastapi(), **OPTIONS), "{id}"),
}
