"""Use all of the API, and print as JSON what the app gets back, and whether shared memory was touched."""

import asyncio
import enum
import http
import importlib
import io
import json
import pkgutil
import re
import sys
import warnings
from pathlib import Path

touched = []


def note_shared_memory(event, arguments):
    if event == "mmap.__new__" or (event in ("open", "os.listdir") and "/dev/shm" in str(arguments[0])):
        touched.append(event)


sys.addaudithook(note_shared_memory)

import celery  # noqa: E402
import httpx  # noqa: E402
import prometheus_client  # noqa: E402
import reactivex.operators  # noqa: E402
import requests  # noqa: E402
from celery.app.trace import build_tracer  # noqa: E402

import forkmeter  # noqa: E402
from tests.adapters.sites import SITES, AsgiSite, WsgiSite  # noqa: E402

for module in pkgutil.iter_modules(forkmeter.__path__):
    if not module.name.startswith("_") and module.name != "auto":
        importlib.import_module(f"forkmeter.{module.name}")


class Word(str, enum.Enum):
    OK = "ok"


class Index:
    def __index__(self):
        return 3


ODD = [None, "", "x", "sentinel_default_context", b"x", 0, -1, 7, True, 1.5, 10**9 + 1, 2**50 + 1, 10**30]
ODD += [(), [1], {}, len, property(), Word.OK, http.HTTPStatus.OK, Index()]


def outcome(function, *args, **kwargs):
    try:
        return repr(function(*args, **kwargs))
    except (TypeError, ValueError, KeyError, forkmeter.Blocked) as error:
        return f"{type(error).__name__}: {error}"


def arguments():
    def enter(resource="r", **options):
        with forkmeter.entry(resource, **options) as call:
            return isinstance(call, forkmeter.Entry), call.response_code

    def in_context(name="c", origin=None):
        with forkmeter.context(name, origin) as nothing:
            return nothing

    def in_call(response_code=None, **traffic):
        with forkmeter.entry("r") as call, call.as_parent():
            call.response_code = response_code
            return call.add_traffic(**traffic), call.fail(), call.exit(), call.response_code

    def load(**fields):
        return forkmeter.load_rules("flow", [{"resource": "elsewhere", "count": 1} | fields])

    names = {
        enter: ["resource", "origin", "request_code", "inbound", "count", "args", "detached"],
        in_context: ["name", "origin"],
        in_call: ["response_code", "received", "sent"],
        load: ["resource", "count", "unknown"],
    }
    for function in names:
        for name in names[function]:
            yield from (outcome(function, **{name: value}) for value in ODD)
    yield from (outcome(forkmeter.load_rules, "flow", value) for value in ODD[:-1])
    yield from (outcome(forkmeter.load_rules, value, []) for value in ("system", "nonsense"))
    for name in ("max_series", "max_workers"):
        yield outcome(forkmeter.configure, **{name: 0})
    yield outcome(forkmeter.configure, buckets=[])
    yield outcome(forkmeter.entry("r"), len)


def calls():
    @forkmeter.metered("r")
    def function(value):
        return {1: "one"}[value]

    @forkmeter.metered("r")
    def generator():
        yield from "ab"

    @forkmeter.metered("r")
    async def stream():
        yield await forkmeter.aio.metered("r", asyncio.sleep(0, "slept"), context="c")

    async def main():
        async with forkmeter.aio.entry("r") as call:
            return call.response_code, [item async for item in forkmeter.aio.metered("r", stream())]

    yield [outcome(function, 1), outcome(function, 2), list(generator()), asyncio.run(main())]
    yield reactivex.of(1, 2).pipe(forkmeter.rx.metered("r"), reactivex.operators.to_list()).run()
    yield forkmeter.traffic.command_size(b"abc", remark="left out")


def requests_served():
    for site in SITES.values():
        answers = [
            site.request(path) for path in ("/shop/orders/7", "/stream", "/file", "/crash", "/nowhere")
        ]
        answers.append(site.request("/echo", method="POST", body=b"abc", headers={"X-Caller": "mobile"}))
        yield [(each.status, len(each.body), each.is_wrapped_file) for each in answers]

    def plain(environ, start_response):
        start_response("200 OK", [])
        yield b"plain"

    async def refused_midway(scope, receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": []})
        raise forkmeter.Blocked("the app's own")

    yield WsgiSite(forkmeter.wsgi.Middleware(plain), None).request("/").body.decode()
    yield outcome(AsgiSite(forkmeter.asgi.Middleware(refused_midway), None).request, "/")


def requests_sent():
    class Echo(requests.adapters.HTTPAdapter):
        def send(self, request, **options):
            response = requests.Response()
            response.status_code, response.raw = 200, io.BytesIO(str("X-Caller" in request.headers).encode())
            return response

    session = requests.Session()
    session.mount("http://", Echo())
    yield (
        forkmeter.requests.meter(session, resource="r", origin_header="X-Caller")
        .get("http://localhost/")
        .text
    )
    client = httpx.Client(transport=httpx.MockTransport(lambda request: httpx.Response(201, text="made")))
    yield forkmeter.httpx.meter(client, resource="r").post("http://localhost/", content=b"abc").text


def tasks():
    app = forkmeter.celery.meter(celery.Celery("tour", broker="memory://", backend="cache+memory://"))

    @app.task(name="r")
    def double(number):
        return 2 * number

    app.WorkController(pool="solo")  # making a worker meters the tasks
    yield build_tracer("r", app.tasks["r"], app=app)("id", [4], {}, {"id": "id"}).retval
    yield hasattr(double.run, "__wrapped__")


def own_metrics():
    forkmeter.prometheus.install()
    hits = forkmeter.prometheus.Counter("hits", "", ["page"])
    hits.labels("home").inc(2)
    yield prometheus_client.REGISTRY.get_sample_value("hits_total", {"page": "home"})


def clock(app):
    app.advance(seconds=1, ms=500)
    yield app.now_ms
    yield outcome(app.advance, ms=-1)


class Refuser:
    def entry(self, call):
        raise forkmeter.Blocked("slot")


def main(refuse_everything):
    with forkmeter.testing.App(start_ms=60_000) as app:
        if refuse_everything:
            forkmeter.add_slot(Refuser())
            forkmeter.load_rules("authority", [{"resource": "r", "limitApp": "nobody"}])
            forkmeter.load_rules("system", [{"qps": 0}])
        seen = [
            *calls(),
            *requests_served(),
            *requests_sent(),
            *tasks(),
            *arguments(),
            *clock(app),
            *own_metrics(),
        ]
        importlib.import_module("forkmeter.auto")
        with warnings.catch_warnings(record=True) as given:
            recorded = app.figures().calls, len(app.parents())
    has_core = "forkmeter/_native." in Path("/proc/self/maps").read_text()
    warned = [f"{Path(each.filename).name}: {each.message}" for each in given]
    report = {
        "seen": seen,
        "recorded": recorded,
        "warned": warned,
        "touched": bool(touched),
        "has_core": has_core,
    }
    print(re.sub(" at 0x[0-9a-f]+", "", json.dumps(report)))
