"""The demo's WSGI app.

Three routes are slow, each for its own reason, and have no code for metering. The others name their calls, and
sleep for about as long as the real thing might take.
"""

import hashlib
import os
import random
import sqlite3
import time
from typing import Any

import urllib3
from werkzeug.exceptions import HTTPException
from werkzeug.routing import Map, Rule
from werkzeug.wrappers import Response

import forkmeter.auto
from forkmeter.wsgi import Middleware
from forkmeter_exporter._demo import script

_IS_BAD_RELEASE = script.BAD_RELEASE.is_on
forkmeter.configure(version=script.version())

_ITEMS = 40
_carrier = urllib3.PoolManager(retries=False)
_database = sqlite3.connect("file:shop.db?mode=memory", uri=True, check_same_thread=False)
_database.execute("CREATE TABLE prices (item, cents)")
_database.executemany("INSERT INTO prices VALUES (?, ?)", [(item, 99 + item) for item in range(5000)])


def cart() -> Response:
    items = _database.execute("SELECT item FROM prices LIMIT ?", [_ITEMS]).fetchall()
    prices = [
        _database.execute("SELECT max(cents) FROM prices WHERE item = ?", item).fetchone() for item in items
    ]
    return Response(f"{sum(cents for (cents,) in prices)} cents\n")


def delivery() -> Response:
    return Response(_carrier.request("GET", os.environ["CARRIER_URL"]).data)


def login() -> Response:
    return Response(hashlib.pbkdf2_hmac("sha256", b"secret", b"salt", 50_000).hex())


def work(milliseconds: float) -> None:
    time.sleep(random.lognormvariate(0, 0.4) * milliseconds / 1000)


@forkmeter.metered("db.query")
def query() -> None:
    work(4)


@forkmeter.metered("cache.get")
def is_cached() -> bool:
    work(0.3)
    return random.random() < 0.8


@forkmeter.metered("payments.charge")
def charge() -> None:
    work(25)
    if random.random() < (0.9 if script.PAYMENT_OUTAGE.is_on else 0.005):
        raise ConnectionError("the payment provider did not answer")


def products() -> Response:
    if not is_cached():
        query()
    return Response("product\n" * 200)


def order(id: int) -> Response:
    with forkmeter.entry("orders.load"), forkmeter.entry("orders.render"):
        work(2)
        for _ in range(12 * _IS_BAD_RELEASE):
            query()
    if _IS_BAD_RELEASE and id % 6 == 0:
        return Response("this order has no address\n", 500)
    return Response(f"order {id}\n") if id % 20 else Response("no such order\n", 404)


def stock() -> Response:
    query()
    return Response("7 left\n")


def checkout() -> Response:
    with forkmeter.entry("stock.reserve"):
        query()
    try:
        charge()
    except (ConnectionError, forkmeter.Blocked):
        return Response("try again\n", 502)
    return Response("thank you\n", 201)


def report() -> Response:
    with forkmeter.entry("db.lock"):
        time.sleep(3600)  # until gunicorn's time-out ends the worker
    return Response("the year in figures\n")


ROUTES = Map(
    [
        Rule("/api/stock", endpoint=stock),
        Rule("/cart", endpoint=cart),
        Rule("/delivery", endpoint=delivery),
        Rule("/login", endpoint=login, methods=["POST"]),
        Rule("/products", endpoint=products),
        Rule("/orders/<int:id>", endpoint=order),
        Rule("/reports/yearly", endpoint=report),
        Rule("/checkout", endpoint=checkout, methods=["POST"]),
    ]
)


def route_of(environ: dict[str, Any]) -> str | None:
    try:
        return ROUTES.bind_to_environ(environ).match(return_rule=True)[0].rule
    except HTTPException:
        return None


def shop(environ: dict[str, Any], start_response: Any) -> Any:
    try:
        view, values = ROUTES.bind_to_environ(environ).match()
    except HTTPException as refusal:
        return refusal(environ, start_response)
    response = view(**values)
    return response(environ, start_response)


forkmeter.load_rules("flow", [{"resource": "/products", "limitApp": "crawler", "count": 15, "dryRun": True}])
forkmeter.load_rules(
    "quota", [{"name": "partners", "resources": ["/api/*"], "limit": "5/second", "key": "header:X-API-Key"}]
)
forkmeter.load_rules("degrade", [{"resource": "payments.charge", "grade": 1, "count": 0.5, "timeWindow": 5}])

app = Middleware(shop, resource=route_of, origin_header="X-Caller")
