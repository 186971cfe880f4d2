"""gunicorn and the collector, with nothing on PATH but the environment that forkmeter is installed in."""

import os
import shutil
import signal

from tests.support.processes import eventually
from tests.support.tools import ROOT


def count_exactly_across_a_kill(servers, bin):
    shutil.copy(ROOT / "tests/apps/plain.py", servers.directory)
    place = {"bin": bin, "cwd": servers.directory, "env": {"PATH": str(bin), "PYTHONPATH": ""}}
    gunicorn = servers.gunicorn("plain:app", "--workers=2", "--timeout=0", **place)
    collector = servers.collector(**place)

    def counts():
        return collector.scrape().by("resource")

    workers = gunicorn.load("/orders", 100)
    eventually(counts, {"/orders": 100, "db.query": 100})
    os.kill(int(workers[0]), signal.SIGKILL)
    eventually(lambda: os.path.exists(f"/proc/{workers[0]}"), False)
    gunicorn.load("/orders", 100)

    eventually(counts, {"/orders": 200, "db.query": 200})
    assert collector.request("/metrics", headers={"Accept-Encoding": "gzip"}).body.startswith(b"\x1f\x8b")
