"""Dramatiq: begin the call before any middleware sees the message, and end it in a middleware of our own.

A middleware cannot refuse a message harmlessly: the others take a skipped one as done, and `Results` stores `None`.
"""

import functools
import threading
from contextvars import ContextVar
from typing import Any

from dramatiq.errors import RateLimitExceeded, Retry
from dramatiq.middleware import Middleware

from forkmeter._errors import Blocked
from forkmeter._native import Entry
from forkmeter._tasks import core

_CONTEXT = "dramatiq"
_MARK = "_forkmeter_metered"

_adding = threading.Lock()
_call: ContextVar[Entry | None] = ContextVar("forkmeter.dramatiq.call", default=None)


class _Outcome(Middleware):
    def after_process_message(
        self, broker: Any, message: Any, *, result: Any = None, exception: BaseException | None = None
    ) -> None:
        if (call := _call.get()) is None:
            return
        if exception is None:
            core.end(call, core.FAILURE if message.failed else core.SUCCESS)
        elif isinstance(exception, Retry | RateLimitExceeded):
            core.end(call, core.RETRY)
        else:
            core.end_with(call, exception)

    def after_skip_message(self, broker: Any, message: Any) -> None:
        if call := _call.get():
            core.end(call, "SKIPPED")


def meter_workers(module: Any) -> None:
    """Given `dramatiq.worker`."""
    thread_class = getattr(module, "WorkerThread", None) or module._WorkerThread  # its name before Dramatiq 2
    if _MARK in vars(thread_class):
        return
    process_message = thread_class.process_message

    @functools.wraps(process_message)
    def metered_process_message(thread: Any, message: Any) -> None:
        def put_back(blocked: Blocked, delay: float, waited: float) -> None:
            thread.broker.enqueue(message.copy(options={core.WAITED: waited}), delay=round(delay * 1000))

        with _adding:
            if not any(isinstance(each, _Outcome) for each in thread.broker.middleware):
                thread.broker.add_middleware(_Outcome())
        waited = message.options.get(core.WAITED)
        call = core.begin(_CONTEXT, message.actor_name, message.args, waited, put_back)
        if call is None:
            thread.consumers[message.queue_name].post_process_message(message)
            thread.work_queue.task_done()
            return
        token = _call.set(call)
        try:
            process_message(thread, message)
        finally:
            _call.reset(token)
            core.end(call, core.FAILURE)  # unless it has ended, as it has if no middleware broke the chain

    thread_class.process_message = metered_process_message
    setattr(thread_class, _MARK, True)
