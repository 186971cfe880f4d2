"""What metering adds to a Flask request with five SQLite queries and one call to a real Redis.

Both rivals change libraries for the whole process, so each runs in a fork of its own, beside two bare ones. They take
turns on one core, and each reads its own CPU time, which leaves out Redis and the machine's other work. Two equal
forks differ by a microsecond or two for as long as they live. So a figure is the mean over many sets of forks, and the
second bare fork shows what the method reads when nothing has been added.
"""

import io
import os
import random
import sqlite3
import statistics
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import flask
import redis
from opentelemetry import metrics, trace
from opentelemetry.instrumentation.flask import FlaskInstrumentor
from opentelemetry.instrumentation.redis import RedisInstrumentor
from opentelemetry.instrumentation.sqlite3 import SQLite3Instrumentor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from werkzeug.test import create_environ

import forkmeter.testing
from benchmarks.measure import report_faster
from benchmarks.processes import real_servers
from tests.support.processes import Children
from tests.support.tools import tool

SETS, WARM_UP, ROUNDS, REQUESTS = 24, 4, 30, 20
QUERIES = 5
CALLS = QUERIES + 2  # with Redis and the request itself

_serve: Callable[[], None]  # in each fork, its own


def bare() -> None:
    pass


def ours() -> None:
    import_module("forkmeter.auto")


def theirs() -> None:
    """As `opentelemetry-instrument` does with every exporter set to `none`."""
    trace.set_tracer_provider(TracerProvider())
    metrics.set_meter_provider(MeterProvider())
    for instrumentor in (FlaskInstrumentor, SQLite3Instrumentor, RedisInstrumentor):
        instrumentor().instrument()


def prepare(instrument: Callable[[], None], directory: Path) -> None:
    global _serve
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    instrument()
    app, cache = flask.Flask("benchmark"), redis.Redis(unix_socket_path=str(directory / "redis"))
    database = sqlite3.connect(directory / "shop.db")

    @app.get("/carts/<int:id>")
    def cart(id: int) -> str:
        cache.get("offers")
        total = 0
        for item in range(QUERIES):
            cursor = database.cursor()  # OpenTelemetry does not see the connection's own `execute`
            cursor.execute("SELECT price FROM items WHERE id = ?", (item,))
            total += cursor.fetchone()[0]
        return str(total)

    environ = create_environ("/carts/7", headers={"Accept": "*/*", "User-Agent": "benchmark"})

    def _serve() -> None:
        body: Any = app(environ | {"wsgi.input": io.BytesIO()}, lambda *_: None)
        assert b"".join(body) == b"%d" % QUERIES
        body.close()


def seconds_a_request() -> float:
    began = time.process_time()
    for _ in range(REQUESTS):
        _serve()
    return (time.process_time() - began) / REQUESTS


def spans_a_request() -> int:
    spans = InMemorySpanExporter()
    trace.get_tracer_provider().add_span_processor(SimpleSpanProcessor(spans))
    _serve()
    return len(spans.get_finished_spans())


def one_set(directory: Path) -> list[float]:
    """The bare request's cost, and the median of each other fork's difference from it in the same round."""
    with Children() as children:
        forks = [children.fork() for _ in range(4)]
        for fork, instrument in zip(forks, (bare, bare, ours, theirs), strict=True):
            fork.run(prepare, instrument, directory)
        rounds = []
        for _ in range(WARM_UP + ROUNDS):
            seconds = {fork: fork.run(seconds_a_request) for fork in random.sample(forks, len(forks))}
            first, *others = map(seconds.get, forks)
            rounds.append([first, *(each - first for each in others)])
        assert forks[-1].run(spans_a_request) == CALLS
    return [statistics.median(column) for column in zip(*rounds[WARM_UP:], strict=True)]


def main() -> None:
    with real_servers() as servers, forkmeter.testing.App(real_clock=True) as counted:
        directory = servers.directory
        options = ("--port", 0, "--unixsocket", directory / "redis", "--save", "")
        servers.start(tool("redis-server"), *options).wait_for("(?i)ready to accept")
        database = sqlite3.connect(directory / "shop.db")
        database.execute("CREATE TABLE items (id INTEGER PRIMARY KEY, price)")
        database.executemany("INSERT INTO items VALUES (?, 1)", [(item,) for item in range(1000)])
        database.commit()
        database.close()
        columns = list(zip(*(one_set(directory) for _ in range(SETS)), strict=True))
        assert counted.figures().calls == SETS * (WARM_UP + ROUNDS) * REQUESTS * CALLS
    _, _, added, theirs_added = map(statistics.mean, columns)
    work = "Added to a Flask request with five SQLite queries and a Redis call"
    report_faster(work, added, "OpenTelemetry's auto-instrumentation", theirs_added, at_least=20)
    names = ("the bare request", "added by nothing", "added by forkmeter", "added by OpenTelemetry")
    for name, column in zip(names, columns, strict=True):
        margin = 2 * statistics.stdev(column) / len(column) ** 0.5
        print(f"    {statistics.mean(column) * 1e6:.1f} ± {margin * 1e6:.1f} µs {name}")


if __name__ == "__main__":
    main()
