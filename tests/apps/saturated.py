"""An app whose master records as it preloads. $METERED says whether it has the explicit middleware."""

import os

import forkmeter


def _flask():
    from flask import Flask

    app = Flask(__name__)
    app.get("/pid", endpoint="pid")(lambda: str(os.getpid()))
    if os.environ["METERED"] == "explicit":
        from forkmeter.flask import Forkmeter

        Forkmeter(app)
    if "WARM_UP" in os.environ:
        app.test_client().get("/pid")
    return app


def _starlette():
    from starlette.applications import Starlette

    app = Starlette()
    if os.environ["METERED"] == "explicit":
        from forkmeter.asgi import Middleware

        app.add_middleware(Middleware)
    return app


app = {"wsgi": _flask, "asgi": _starlette}[os.environ["KIND_OF_APP"]]()

if "RECORDS_AT_IMPORT" in os.environ:
    forkmeter.entry("settings").exit()
if hooked := os.environ.get("POSTFORK_FOLDER"):
    import uwsgi

    uwsgi.post_fork_hook = lambda: os.mkdir(f"{hooked}/{os.getpid()}")  # as uwsgidecorators does
