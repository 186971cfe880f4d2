"""Count a Celery app's tasks in its workers: `meter(app)`."""

import functools
from typing import Any, TypeVar

from celery import Celery, exceptions, signals

from forkmeter._errors import Blocked
from forkmeter._native import request_entry

__all__ = ["meter"]

_App = TypeVar("_App", bound=Celery)

_CONTEXT = "celery"
_NOT_FAILURES = {exceptions.Retry: "RETRY", exceptions.Ignore: "IGNORED", exceptions.Reject: "REJECTED"}


def meter(app: _App) -> _App:
    """Count each task that a worker runs as an inbound call, with its final state as the response code."""

    def meter_tasks(sender: Any, **_: object) -> None:
        if sender.app is app:
            for task in app.tasks.values():
                _meter_task(task)

    # By then the worker has imported every task, and has not yet forked.
    signals.worker_init.connect(meter_tasks, weak=False, dispatch_uid=f"forkmeter-{id(app)}")
    return app


def _meter_task(task: Any) -> None:
    run = task.run

    @functools.wraps(run)
    def metered_run(*args: Any, **kwargs: Any) -> Any:
        if task.request.called_directly:
            return run(*args, **kwargs)
        try:
            call = request_entry(_CONTEXT, task.name, "", None, False, args)
        except Blocked as blocked:
            raise task.retry(exc=blocked, countdown=blocked.retry_after) from None
        with call:
            try:
                result = run(*args, **kwargs)
            except Exception as error:
                states = (state for kind, state in _NOT_FAILURES.items() if isinstance(error, kind))
                call.response_code = next(states, "FAILURE")
                if call.response_code != "FAILURE":
                    call.exit()
                raise
            call.response_code = "SUCCESS"
            return result

    task.run = metered_run
