"""An unchanged Django shop behind nginx: the breakdown names each cause, and counts as the servers do."""

import json
import subprocess
import sys
import time
from collections import Counter

import pytest
import redis

from tests.support import databases
from tests.support.clients import start_redis
from tests.support.metrics import scrape
from tests.support.processes import eventually
from tests.support.servers import BIN, cli
from tests.support.tools import ROOT

REQUESTS, ITEMS, CARRIER_SECONDS = 12, 25, 0.2


def carrier(environ, start_response):
    time.sleep(CARRIER_SECONDS)
    start_response("200 OK", [])
    return [b"Tuesday"]


@pytest.fixture
def postgresql():
    with databases.postgresql() as server:
        yield server


@pytest.mark.long
def test_the_breakdown_names_each_cause(name, servers, postgresql, tmp_path):
    port, door = start_redis(servers).port, tmp_path / "s"
    service = servers.gunicorn(f"{__name__}:carrier", "--threads=4", "--access-logfile=-")
    env = {
        "HOME": str(tmp_path),
        "SHOP_DATABASE": postgresql.address["host"],
        "SHOP_CACHE": f"redis://127.0.0.1:{port}",
        "SHOP_CARRIER": f"http://127.0.0.1:{service.port}/quote",
    }
    subprocess.run([sys.executable, "-m", "tests.apps.django_shop"], env=env, cwd=ROOT, check=True)
    gunicorn = [BIN / "gunicorn", f"--bind=unix:{door}", "--workers=3", "--max-requests=10"]
    servers.start(BIN / "forkmeter", "run", "--", *gunicorn, "tests.apps.django_shop:app", env=env)
    eventually(door.exists)
    nginx = servers.nginx(door)

    with postgresql.statements() as statements:
        for route in ("/home", "/cart", "/delivery", "/login"):
            nginx.load(route, REQUESTS, callers=2)
    eventually(lambda: scrape(name).total("endpoint_calls_total"), 4 * REQUESTS)

    report = {each["endpoint"]: each for each in json.loads(cli("breakdown", "--json").stdout)}
    inner = {(route, call["resource"]): call for route, each in report.items() for call in each["inner"]}
    calls = Counter()
    for (_, resource), call in inner.items():
        calls[resource] += call["calls"]
    database, cache, http = (
        "postgresql postgres",
        f"redis 127.0.0.1:{port}/0",
        f"http 127.0.0.1:{service.port}",
    )
    with redis.Redis("127.0.0.1", port) as client:
        assert calls[cache] == client.info("commandstats")["cmdstat_get"]["calls"] == 4 * REQUESTS
    assert calls[database] == len(statements)
    eventually(lambda: service.log.count("GET /quote"), calls[http])
    assert scrape(name).total("queue_duration_seconds_count") == 4 * REQUESTS

    assert inner["/cart", database]["calls"] - inner["/home", database]["calls"] == ITEMS * REQUESTS
    assert [route for route in report if "N+1?" in cli("breakdown", route).stdout] == ["/cart"]
    assert inner["/delivery", http]["seconds_per_request"] >= CARRIER_SECONDS
    assert [resource for route, resource in inner if route == "/login"] == [cache]
    assert report["/login"]["own_share"] > 0.5 > report["/delivery"]["own_share"]
