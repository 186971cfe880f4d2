"""RQ: wrap the worker's `perform_job`, which runs in the work horse."""

import functools
import time
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from typing import Any

from rq.exceptions import DeserializationError
from rq.job import Retry, get_current_job
from rq.scheduler import RQScheduler

from forkmeter._errors import Blocked
from forkmeter._log import warn_once
from forkmeter._native import Entry, refresh
from forkmeter._tasks import core

_CONTEXT = "rq"
_UNREADABLE = "<unreadable>"
_MARK = "_forkmeter_metered"
_LONGEST_ROUND = 1.0


def meter_workers(module: Any) -> None:
    """Given `rq.worker`."""
    worker_class = module.Worker
    if _MARK in vars(worker_class):
        return
    if get_current_job():
        warn_once(
            "this RQ job is neither counted nor limited, since it began before forkmeter.auto was imported; "
            "start the worker with `forkmeter run`, or import forkmeter.auto in its --config module"
        )
    worker_class.fork_work_horse = _attached_first(worker_class.fork_work_horse)
    for kind in worker_class.__mro__:
        if "perform_job" in vars(kind):
            kind.perform_job = _metered(kind.perform_job)
    setattr(worker_class, _MARK, True)


def _attached_first(fork_work_horse: Callable[..., Any]) -> Callable[..., Any]:
    """A horse that inherits the mapped segment and the parsed rules only has to take a lane."""

    @functools.wraps(fork_work_horse)
    def attach_and_fork(*args: Any, **kwargs: Any) -> Any:
        refresh()
        return fork_work_horse(*args, **kwargs)

    return attach_and_fork


def _metered(perform_job: Callable[..., bool]) -> Callable[..., bool]:
    @functools.wraps(perform_job)
    def metered_perform_job(worker: Any, job: Any, queue: Any, *execution: Any, **named: Any) -> bool:
        if _MARK in vars(job):  # a class above this one has it
            return perform_job(worker, job, queue, *execution, **named)

        def put_back(blocked: Blocked, delay: float, waited: float) -> None:
            with worker.connection.pipeline() as pipeline:
                pause = _requeue(job, queue, delay, waited, pipeline)
                pipeline.lrem(queue.intermediate_queue_key, 1, job.id)
                worker.cleanup_execution(job, pipeline, *execution, **named)
                pipeline.execute()
            worker.log.info("Job %s is put back: %s", job.id, blocked)
            time.sleep(pause)  # only now, so that the job can be cancelled meanwhile

        call = core.begin(_CONTEXT, *_name_and_args(job), job.meta.get(core.WAITED), put_back)
        if call is None:
            return False
        vars(job).update({_MARK: True, "perform": functools.partial(_perform, job, call)})
        try:
            return perform_job(worker, job, queue, *execution, **named)
        finally:
            core.end(call, core.FAILURE)  # unless it has ended, as it has if the job got to run

    return metered_perform_job


def _name_and_args(job: Any) -> tuple[str, Any]:
    try:
        name, instance = job.func_name, job.instance
    except DeserializationError:
        return _UNREADABLE, ()
    if instance is not None:
        kind = instance if isinstance(instance, type) else type(instance)
        name = f"{kind.__module__}.{kind.__qualname__}.{name}"
    return name or _UNREADABLE, tuple(job.args or ())


def _perform(job: Any, call: Entry) -> Any:
    del job.perform  # the job's own code sees the job as it was
    try:
        result = job.perform()
    except BaseException as error:
        core.end_with(call, error)
        raise
    core.end(call, core.RETRY if isinstance(result, Retry) else core.SUCCESS)
    return result


def _requeue(job: Any, queue: Any, delay: float, waited: float, pipeline: Any) -> float:
    """Returns the seconds for which the worker should pause."""
    # A scheduled job never comes back unless a scheduler runs, and by default none does.
    has_scheduler = queue.connection.exists(RQScheduler.get_locking_key(queue.name))
    # Under one of RQ's own rate limits the job holds a slot, which the scheduler would have it wait for.
    if has_scheduler and not getattr(job, "has_rate_limit", False):
        job.meta[core.WAITED] = waited
        due = datetime.now(timezone.utc) + timedelta(seconds=delay + 1)  # the scheduler rounds down
        queue.schedule_job(job, due, pipeline=pipeline)
        return 0
    queue.push_job_id(job.id, pipeline=pipeline)
    # A whole round of the queue shares one pause, so that many refused jobs do not hold up the others.
    return min(delay, _LONGEST_ROUND) / (int(queue.count) + 1)
