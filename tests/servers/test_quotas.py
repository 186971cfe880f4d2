"""Quotas under real gunicorn, while its workers are killed."""

import os
import random
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException

import pytest

from tests.support.processes import eventually
from tests.support.servers import BIN

APP = """
import os, flask, forkmeter

app = flask.Flask("shop")
forkmeter.load_rules("quota", [{"name": "api", "resources": ["/api/*"], "limit": "2/hour", "key": "header:X-API-Key"}])

@app.get("/api/<page>")
def view(page):
    if page == "fatal":
        os.kill(os.getpid(), 9)
    return "served"
"""


def serve(servers, name):
    (servers.directory / "shop.py").write_text(APP)
    server = servers.run(
        f"--app={name}",
        BIN / "gunicorn",
        "-b127.0.0.1:0",
        "-w3",
        "--preload",
        "shop:app",
        cwd=servers.directory,
    )
    server.port = int(server.wait_for(r"Listening at: http://127.0.0.1:(\d+) ")[1])
    return server


def status(server, page, key):
    """`None` if the worker died."""
    with suppress(OSError, HTTPException):
        return server.request(f"/api/{page}", headers={"X-API-Key": f"key-{key}"}).status
    return None


@pytest.mark.parametrize("keys", [200, pytest.param(10_000, marks=[pytest.mark.long, pytest.mark.endurance])])
def test_each_key_gets_exactly_its_budget_through_kills_inside_requests_and_a_restart(name, servers, keys):
    def ask(server):
        def once(key):
            page = "fatal" if key % 97 == 0 else f"page{key % 7}"
            return key, status(server, page, key)

        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(once, random.Random(1).sample(range(keys), keys)))

    first = serve(servers, name)
    answers = ask(first)
    first.kill()
    second = serve(servers, name)
    answers += ask(second) + ask(second)

    assert Counter(key for key, code in answers if code != 429) == dict.fromkeys(range(keys), 2)
    assert {key for key, code in answers if code is None} == set(range(0, keys, 97))
    assert second.collector.scrape().total("rule_refusals_total", rule="api") == keys


@pytest.mark.long
@pytest.mark.endurance
def test_kills_at_random_moments_cost_a_key_at_most_the_requests_that_they_cut_off(name, servers):
    server, done, keys, kills = serve(servers, name), threading.Event(), 10_000, []

    def workers():
        return [each for each in server.workers() if "collect" not in each.cmdline()]

    def keep_killing():
        while not done.wait(0.1):
            with suppress(Exception):
                os.kill(random.choice(workers()).pid, signal.SIGKILL)
                kills.append(1)

    def until_refused(key):
        return Counter(iter(lambda: status(server, "page", key), 429))

    eventually(lambda: len(workers()), 3)
    with ThreadPoolExecutor(5) as pool:
        pool.submit(keep_killing)
        try:
            answers = list(pool.map(until_refused, range(keys)))
        finally:
            done.set()

    assert all(each[200] <= 2 <= each[200] + each[None] for each in answers)
    assert len(kills) > 50
    print(len(kills), "kills;", sum(each[200] == 2 for each in answers), "keys had both answers")
