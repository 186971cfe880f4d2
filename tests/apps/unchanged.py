"""Apps that know nothing of forkmeter. $KIND_OF_APP chooses one, so that a server imports only its framework."""

import os


def _wsgi():
    from flask import Flask

    app = Flask(__name__)
    app.get("/orders/<id>")(lambda id: str(os.getpid()))
    return app


def _asgi():
    from starlette.applications import Starlette
    from starlette.responses import PlainTextResponse
    from starlette.routing import Route

    return Starlette(routes=[Route("/orders/{id}", lambda request: PlainTextResponse(str(os.getpid())))])


def _jobs():
    from celery import Celery

    app = Celery("jobs")

    @app.task(name="invoices.send")
    def send(order):
        return 1 / order

    return app


app = {"wsgi": _wsgi, "asgi": _asgi, "jobs": _jobs}[os.environ["KIND_OF_APP"]]()
