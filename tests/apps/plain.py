"""A WSGI app with no framework, for the tests that run real servers."""

import os
import signal

import forkmeter
from forkmeter.wsgi import Middleware


def plain(environ, start_response):
    path = environ["PATH_INFO"]
    with forkmeter.entry("db.query"):
        if path == "/hang":
            while True:
                signal.pause()
    if path == "/file":
        start_response("200 OK", [("Content-Length", str(os.path.getsize(__file__)))])
        return environ["wsgi.file_wrapper"](open(__file__, "rb"))
    body = str(os.getpid()).encode()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]


app = Middleware(plain, resource=lambda environ: environ["PATH_INFO"], origin_header="X-Caller")

if os.environ.get("RECORD_AT_IMPORT"):
    forkmeter.entry("warm-up").exit()
