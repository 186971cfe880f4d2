"""What `forkmeter run` adds to a start: each worker's, and once the command's."""

import compileall
import os
import statistics
import sys
import time
from collections.abc import Mapping, Sequence

import forkmeter.testing
import forkmeter_exporter
from benchmarks.measure import report_cost, report_figure, typical
from forkmeter_exporter._run.launch import metered_environment

ROUNDS = 21
# From a fresh interpreter to the end of the first request. A worker that is forked after a preload does far less.
WORKERS = {
    "Flask": """
import flask, werkzeug.test
app = flask.Flask("shop")
app.get("/")(lambda: "")
werkzeug.test.Client(app).get("/").close()
""",
    "FastAPI": """
import asyncio, fastapi
app = fastapi.FastAPI()
app.get("/")(lambda: "")
scope = {"type": "http", "method": "GET", "path": "/", "query_string": b"", "headers": []}
asyncio.run(app(scope, lambda: asyncio.sleep(0, {"type": "http.request"}), lambda message: asyncio.sleep(0)))
""",
    "prometheus_client alone": """
import prometheus_client
prometheus_client.Counter("jobs", "").inc()
""",
    "no library that is metered": "",
}
Start = tuple[Sequence[str], Mapping[str, str]]


def seconds(command: Sequence[str], environment: Mapping[str, str]) -> tuple[float, float]:
    """By the clock, and of the processor."""
    quiet = [(os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0)]
    began = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, environment, file_actions=quiet), 0)
    assert status == 0, command
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime


def compare(work: str, ours: Start, plain: Start, under: float = 0) -> None:
    rounds = [(seconds(*ours), seconds(*plain)) for _ in range(ROUNDS)]
    ours_clock, plain_clock = typical([[mine[0], theirs[0]] for mine, theirs in rounds])
    report_cost(work, ours_clock, "the same without `forkmeter run`", plain_clock)
    clock, processor = (statistics.median(mine[i] - theirs[i] for mine, theirs in rounds) for i in (0, 1))
    report_figure(1e3 * clock, "ms more, in the median round", under=under)
    report_figure(1e3 * processor, "ms more of its own processor time")


def python(code: str) -> list[str]:
    return [sys.executable, "-c", f"{code}\nimport os; os._exit(0)"]


if __name__ == "__main__":
    for package in (forkmeter, forkmeter_exporter):
        compileall.compile_dir(package.__path__[0], quiet=1)  # as pip does
    with forkmeter.testing.App(real_clock=True) as app:
        given = {name: value for name, value in os.environ.items() if name != "PROMETHEUS_MULTIPROC_DIR"}
        metered = given | {"PYTHONPATH": metered_environment(None)["PYTHONPATH"]}
        for name, code in WORKERS.items():
            compare(
                f"A worker's start, with {name}", (python(code), metered), (python(code), given), under=50
            )
        assert app.figures().calls == 2 * ROUNDS
        run = [os.path.join(os.path.dirname(sys.executable), "forkmeter"), "run", "--app", app.name]
        for work, options in ("Once, to launch", []), ("Once, with a collector", ["--listen", "127.0.0.1:0"]):
            compare(work, ([*run, *options, "--", *python("")], given), (python(""), given))
