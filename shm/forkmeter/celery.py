"""Count a Celery app's tasks in its workers: `meter(app)`."""

from typing import TypeVar

from celery import Celery

from forkmeter._tasks.celery import meter_workers

__all__ = ["meter"]

_App = TypeVar("_App", bound=Celery)


def meter(app: _App) -> _App:
    """Count each task that a worker runs as an inbound call, with its final state as the response code."""
    # By name, since a spawned process works with a copy of the app.
    meter_workers(lambda other: bool(other.main == app.main), str(id(app)))
    return app
