"""The soak's app. A path is a server's name and then `/orders`, `/limited` or `/die`."""

import os
import signal

import forkmeter
from forkmeter.prometheus import Counter
from forkmeter.wsgi import Middleware

orders = Counter("orders", "Orders that were answered.", ["path"])


def shop(environ, start_response):
    path = environ["PATH_INFO"]
    if path.endswith("/die"):
        os.kill(os.getpid(), signal.SIGKILL)
    with forkmeter.entry(f"{path}.query"):
        orders.labels(path).inc()
    start_response("200 OK", [("Content-Length", "5")])
    return [b"hello"]


app = Middleware(shop, resource=lambda environ: environ["PATH_INFO"])
