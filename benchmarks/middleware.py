"""What each middleware adds to a request, with the app called in process so that no server's noise hides it."""

import asyncio
import io
import random
import statistics
import time
from collections.abc import Callable
from typing import Any

from fastapi import FastAPI
from flask import Flask
from prometheus_client import CollectorRegistry
from prometheus_fastapi_instrumentator import Instrumentator
from prometheus_flask_exporter.multiprocess import GunicornInternalPrometheusMetrics
from werkzeug.test import create_environ

import forkmeter.asgi
import forkmeter.flask
import forkmeter.testing
from benchmarks.measure import report_cost, report_faster

# Two identical apps differ by a microsecond for as long as they live, so each figure is over several.
COPIES, ROUNDS, REQUESTS = 8, 50, 25

FLOOR = "a wrapper that only makes a call, with no route, status or size"

Instrument = Callable[[Any], object]
Serve = Callable[[], None]


def flask_app(instrument: Instrument, routes: int) -> Serve:
    app = Flask("benchmark")
    for number in range(routes):
        app.add_url_rule(f"/things{number}/<int:id>", f"view{number}", lambda id: "hello")
    instrument(app)
    environ = create_environ(f"/things{routes - 1}/7", headers={"Accept": "*/*", "User-Agent": "benchmark"})

    def serve() -> None:
        for _ in range(REQUESTS):
            body: Any = app(environ | {"wsgi.input": io.BytesIO()}, lambda *_: None)
            assert b"".join(body) == b"hello"
            body.close()

    return serve


def fastapi_app(instrument: Instrument, routes: int) -> Serve:
    async def view(id: int) -> str:
        return "hello"

    app, loop = FastAPI(), asyncio.new_event_loop()
    for number in range(routes):
        app.add_api_route(f"/things{number}/{{id}}", view)
    instrument(app)
    headers = [(b"host", b"localhost"), (b"accept", b"*/*"), (b"user-agent", b"benchmark")]
    scope = {
        "type": "http",
        "method": "GET",
        "path": f"/things{routes - 1}/7",
        "query_string": b"",
        "root_path": "",
    }

    async def receive() -> dict[str, Any]:
        return {"type": "http.request"}

    async def send(message: Any) -> None:
        assert message.get("status", 200) == 200

    async def serve() -> None:
        for _ in range(REQUESTS):
            # As servers do. Requests that shared a task would share its context variables, which is cheaper.
            await loop.create_task(app({**scope, "headers": headers}, receive, send))

    return lambda: loop.run_until_complete(serve())


def only_a_call_in_flask(app: Any) -> None:
    dispatch = app.full_dispatch_request

    def full_dispatch_request(*context: object) -> Any:
        with forkmeter.entry("/things", inbound=True):
            return dispatch(*context)

    app.full_dispatch_request = full_dispatch_request


class OnlyACall:
    def __init__(self, app: Any) -> None:
        self.app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        with forkmeter.entry("/things", inbound=True):
            await self.app(scope, receive, send)


def added(make: Callable[[Instrument, int], Serve], routes: int, *instruments: Instrument) -> list[float]:
    """The median of each one's difference from the bare app in the same round."""
    rounds = []
    for _ in range(COPIES):
        apps = [make(instrument, routes) for instrument in (lambda app: None, *instruments)]
        for _ in range(ROUNDS):
            seconds = [0.0] * len(apps)
            # In a fixed order, the app that follows the peer would always find the caches coldest.
            for which in random.sample(range(len(apps)), len(apps)):
                began = time.perf_counter()
                apps[which]()
                seconds[which] = (time.perf_counter() - began) / REQUESTS
            rounds.append([each - seconds[0] for each in seconds[1:]])
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


if __name__ == "__main__":
    with forkmeter.testing.App(real_clock=True) as counted:
        for routes in (1, 100):
            ours, floor, theirs = added(
                flask_app,
                routes,
                forkmeter.flask.Forkmeter,
                only_a_call_in_flask,
                GunicornInternalPrometheusMetrics,
            )
            work = f"Added to a Flask request, last of {routes} routes"
            report_faster(work, ours, "prometheus-flask-exporter", theirs, at_least=15)
            report_cost(work, ours, FLOOR, floor)
            ours, floor, theirs = added(
                fastapi_app,
                routes,
                lambda app: app.add_middleware(forkmeter.asgi.Middleware),
                lambda app: app.add_middleware(OnlyACall),
                lambda app: Instrumentator(registry=CollectorRegistry()).instrument(app),
            )
            work = f"Added to a FastAPI request, last of {routes} routes"
            report_faster(work, ours, "prometheus-fastapi-instrumentator", theirs, at_least=15)
            report_cost(work, ours, FLOOR, floor)
        assert counted.figures().calls == 8 * COPIES * ROUNDS * REQUESTS
