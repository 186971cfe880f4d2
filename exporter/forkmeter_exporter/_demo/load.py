"""The demo's customers."""

import os
import random
import signal
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException

from forkmeter_exporter._demo import script

# How often each caller asks for each thing, relative to the others.
CALLERS = {
    "storefront": {
        "GET /products": 6,
        "GET /orders/{id}": 2,
        "POST /checkout": 2,
        "GET /cart": 2,
        "GET /delivery": 1,
    },
    "mobile": {"GET /products": 3, "GET /orders/{id}": 5, "POST /checkout": 1, "POST /login": 1},
    "crawler": {"GET /products": 8, "GET /wp-admin/{id}": 1},
    "accounting": {"GET /reports/yearly": 1},
    "partners": {"GET /api/stock": 1},
}
_PARTNERS = ["key-of-partner-a", "key-of-partner-b", "key-of-partner-c"]


def _is_calling(caller: str) -> bool:
    if caller == "accounting":
        return script.HANGING_REPORT.is_on
    return caller != "partners" or script.GREEDY_CUSTOMER.is_on or random.random() < 0.1


def _headers(caller: str) -> dict[str, str]:
    keys = _PARTNERS + _PARTNERS[:1] * 27 * script.GREEDY_CUSTOMER.is_on
    return {"X-Caller": caller, "X-API-Key": random.choice(keys), "X-Request-Start": f"t={time.time():.3f}"}


def keep_calling(caller: str, port: int, parent: int) -> None:
    """Call the shop a few dozen times a second, for as long as the demo lives."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    habits = CALLERS[caller]
    while os.getppid() == parent:
        time.sleep(random.expovariate(40))
        if not _is_calling(caller):
            continue
        [request] = random.choices(list(habits), list(habits.values()))
        method, path = request.format(id=random.randrange(10_000)).split()
        with suppress(OSError, HTTPException), closing(HTTPConnection("127.0.0.1", port, timeout=60)) as shop:
            shop.request(method, path, b"basket" * 40 if method == "POST" else None, _headers(caller))
            shop.getresponse().read()
