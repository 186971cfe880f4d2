"""A Flask hello world's throughput under gunicorn and wrk."""

import re
import shutil
import subprocess

from flask import Flask
from prometheus_flask_exporter.multiprocess import GunicornInternalPrometheusMetrics

import forkmeter.flask
import forkmeter.testing
from benchmarks.measure import report_figure, typical
from benchmarks.processes import real_servers

WORKERS = 2
# Two identical servers differ by a few per cent for as long as they live, so each figure is over several.
COPIES, ROUNDS = 8, 4
INSTRUMENTS = {
    "bare": lambda app: None,
    "forkmeter": forkmeter.flask.Forkmeter,
    "peer": GunicornInternalPrometheusMetrics,
}


def hello(instrument: str) -> Flask:
    app = Flask("benchmark")
    app.add_url_rule("/", "hello", lambda: "hello")
    INSTRUMENTS[instrument](app)
    return app


def requests_per_second(port: int) -> float:
    command = ["wrk", "--threads=1", "--connections=8", "--duration=1s", f"http://127.0.0.1:{port}/"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Non-2xx" not in output, output
    return float(re.findall(r"Requests/sec:\s*(\S+)", output)[0])


def measure() -> list[list[float]]:
    with real_servers() as servers:
        running = [
            servers.gunicorn(f"benchmarks.serving:hello({name!r})", f"--workers={WORKERS}")
            for name in INSTRUMENTS
        ]
        for server in running:
            server.load("/", 500)
        return [[requests_per_second(server.port) for server in running] for _ in range(ROUNDS)]


if __name__ == "__main__":
    print(f"Flask hello world under gunicorn with {WORKERS} workers")
    if shutil.which("wrk"):
        with forkmeter.testing.App(real_clock=True) as app:
            bare, ours, theirs = typical([rates for _ in range(COPIES) for rates in measure()])
            assert app.figures().calls > ours * COPIES * ROUNDS / 2
        report_figure(100 * ours / bare, f"% of the bare app's {bare:.0f} requests a second", at_least=95)
        report_figure(100 * theirs / bare, "% with prometheus-flask-exporter in its place")
    else:
        print("    not measured: wrk is not installed")
