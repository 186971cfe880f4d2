"""Celery: wrap each task's `run` before its worker starts."""

import functools
from collections.abc import Callable
from typing import Any

import celery
from celery import exceptions, signals

from forkmeter._errors import Blocked
from forkmeter._serving import roles
from forkmeter._tasks import core

_CONTEXT = "celery"
_NOT_FAILURES = {exceptions.Retry: core.RETRY, exceptions.Ignore: "IGNORED", exceptions.Reject: "REJECTED"}
_MARK = "_forkmeter_metered"


def meter_workers(wanted: Callable[[Any], bool], key: str) -> None:
    """Meter the workers of each app that is wanted. Of several calls with one key, the first counts."""

    def before_forking(sender: Any, **_: object) -> None:
        if wanted(sender.app):
            _meter_tasks(sender.app)

    def in_a_child(sender: Any, **_: object) -> None:
        """One that was spawned has imported the tasks anew, and has already looked up their `run`."""
        from celery.app.trace import build_tracer

        app = celery.current_app
        for task in _meter_tasks(app) if wanted(app) else ():
            task.__trace__ = build_tracer(task.name, task, app.loader, sender, app=app)
        if wanted(app):
            roles.take(roles.WORKER)

    def when_ready(sender: Any, **_: object) -> None:
        from celery.concurrency.prefork import TaskPool

        if wanted(sender.app):
            roles.take(roles.MASTER if isinstance(sender.pool, TaskPool) else roles.WORKER)

    def in_the_beat(sender: Any, **_: object) -> None:
        """The process that `worker --beat` starts sends tasks, and runs none."""
        if wanted(sender.app):
            roles.take(roles.MASTER)

    signals.beat_embedded_init.connect(in_the_beat, weak=False, dispatch_uid=f"forkmeter-{key}")
    signals.worker_init.connect(before_forking, weak=False, dispatch_uid=f"forkmeter-{key}")
    signals.worker_ready.connect(when_ready, weak=False, dispatch_uid=f"forkmeter-{key}")
    signals.worker_process_init.connect(in_a_child, weak=False, dispatch_uid=f"forkmeter-{key}")


def _meter_tasks(app: Any) -> list[Any]:
    new = [task for task in app.tasks.values() if _MARK not in vars(task)]
    for task in new:
        task.run = _metered(task, task.run)
        setattr(task, _MARK, True)
    return new


def _metered(task: Any, run: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(run)
    def metered_run(*args: Any, **kwargs: Any) -> Any:
        request = task.request
        # A task that calls itself does so under the same request.
        if request.called_directly or request.is_eager or _MARK in vars(request):
            return run(*args, **kwargs)
        setattr(request, _MARK, True)
        headers, retries = request.headers or {}, []

        def put_back(blocked: Blocked, delay: float, waited: float) -> None:
            # Not retry(), which spends one of the task's own. Nor its class's apply_async(), which may
            # take this for a duplicate and drop it.
            again = task.signature_from_request(countdown=delay)
            again.options["headers"] = (again.options.get("headers") or {}) | {core.WAITED: waited}
            celery.Task.apply_async(task, again.args, again.kwargs, **again.options)
            retries.append(exceptions.Retry(exc=blocked, when=delay, sig=again))  # type: ignore[arg-type]

        call = core.begin(_CONTEXT, task.name, args, headers.get(core.WAITED), put_back)
        if call is None:
            raise retries.pop()
        try:
            result = run(*args, **kwargs)
        except (exceptions.Retry, exceptions.Ignore, exceptions.Reject) as error:
            if isinstance(getattr(error, "exc", None), exceptions.SoftTimeLimitExceeded):
                call.fail()
            core.end(call, next(code for kind, code in _NOT_FAILURES.items() if isinstance(error, kind)))
            raise
        except BaseException as error:
            core.end_with(call, error)
            raise
        core.end(call, core.SUCCESS)
        return result

    return metered_run
