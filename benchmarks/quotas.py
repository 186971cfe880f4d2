"""What a quota adds to a call, and to a Flask request beside Flask-Limiter."""

import random
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import flask
import flask_limiter

import forkmeter.flask
import forkmeter.testing
from benchmarks.measure import report_cost, report_faster, report_figure, seconds_each
from benchmarks.middleware import added, flask_app
from benchmarks.rules import redis
from benchmarks.work import NAMES
from forkmeter_collector._health import degradations
from forkmeter_collector._reader import take_snapshot

LIMIT = "1000000000/minute"
KEYED = "with entry({}, origin=origin, request_code=code, key={}): pass"


def calls() -> None:
    forkmeter.load_rules("quota", [{"name": "api", "resources": ["/api/*"], "limit": LIMIT}])
    for count in (1, 1000, 100_000):
        keys = [random.randbytes(16).hex() for _ in range(count)]
        names = NAMES | {"ruled": "/api/orders", "keys": cycle(keys).__next__}
        for key in keys:
            forkmeter.entry("/api/orders", key=key).exit()
        ruled, unruled = seconds_each(
            *(KEYED.format(each, "keys()") for each in ("ruled", "resource")), names=names
        )
        report_cost(
            f"An admitted call under a quota, with {count} keys in turn", ruled, "one with no rule", unruled
        )
        report_figure((ruled - unruled) * 1e9, "ns added", under=150)


@contextmanager
def collector(app: str, store: str) -> Iterator[None]:
    command = [
        "-m",
        "forkmeter_exporter",
        "collect",
        "--app",
        app,
        "--listen=127.0.0.1:0",
        "--quota-store",
        store,
    ]
    with subprocess.Popen([sys.executable, *command], stderr=subprocess.DEVNULL) as process:
        try:
            time.sleep(3)
            yield
        finally:
            process.terminate()


def requests(app: str, store: str) -> None:
    """Each limits by a header, and gives the rate-limit headers. Ours includes the counting of the request."""

    def theirs(app: Any) -> None:
        app.extensions["kept"] = flask_limiter.Limiter(
            lambda: flask.request.headers["User-Agent"],
            app=app,
            default_limits=[LIMIT],
            storage_uri=store,
            headers_enabled=True,
        )

    def theirs_without_headers(app: Any) -> None:
        app.extensions["kept"] = flask_limiter.Limiter(
            lambda: flask.request.headers["User-Agent"], app=app, default_limits=[LIMIT], storage_uri=store
        )

    rule = {
        "name": "web",
        "resources": ["/things*"],
        "limit": LIMIT,
        "key": "header:User-Agent",
        "shared": True,
    }
    forkmeter.load_rules("quota", [rule])
    with collector(app, store):
        ours, peer, bare_peer = added(flask_app, 1, forkmeter.flask.Forkmeter, theirs, theirs_without_headers)
    assert not degradations(take_snapshot(app))
    work = "Added to a Flask request under a shared quota"
    report_faster(work, ours, "Flask-Limiter on a local Redis", peer, at_least=25)
    report_faster(work, ours, "the same with no headers", bare_peer)


if __name__ == "__main__":
    with forkmeter.testing.App(real_clock=True) as app:
        calls()
        if shutil.which("redis-server"):
            with redis() as store:
                requests(app.name, store)
        else:
            print("A Flask request, beside Flask-Limiter\n    not measured: redis-server is not installed")
        assert app.figures("/api/orders").calls > 0 == app.figures().blocked
