"""An app to mount several times in one process. The name of its file tells the copies apart."""

import os
from pathlib import Path

import forkmeter
from forkmeter.prometheus import Counter
from forkmeter.wsgi import Middleware

ME = Path(__file__).stem


class Doorman:
    def entry(self, call):
        if call.resource == "guarded":
            raise forkmeter.Blocked(ME)


forkmeter.configure(app=f"{os.environ['FORKMETER_APP']}-{ME}")
forkmeter.load_rules("flow", [{"resource": ME, "count": 0}])
forkmeter.add_slot(Doorman())
VISITS = Counter("visits", "Visits.", ["to"])


def answer(environ, start_response):
    VISITS.labels(ME).inc()
    try:
        with forkmeter.entry(environ["QUERY_STRING"]):
            body = "admitted"
    except forkmeter.Blocked as blocked:
        body = blocked.kind
    start_response("200 OK", [])
    return [body.encode()]


application = Middleware(answer, resource=lambda environ: f"/{ME}")
