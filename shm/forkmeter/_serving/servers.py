"""How each known server shows which of its processes are workers, before any request has come.

Only this module knows the servers' insides. It imports none of them, and changes nothing that they do.
"""

import os
import sys
from collections.abc import Callable
from functools import partial, wraps
from types import ModuleType
from typing import Any

from forkmeter import _switch
from forkmeter._log import warn_once
from forkmeter._serving import roles

_MARK = "_forkmeter_sign"

# Methods that only a process of that role runs. A worker has by then loaded the app and got its sockets.
SIGNS = (
    ("gunicorn.arbiter", "Arbiter", "manage_workers", roles.MASTER),
    ("gunicorn.workers.base", "Worker", "notify", roles.WORKER),
    ("uvicorn.supervisors.basereload", "BaseReload", "run", roles.MASTER),
    ("uvicorn.supervisors.multiprocess", "Multiprocess", "run", roles.MASTER),
    ("uvicorn.server", "Server", "main_loop", roles.WORKER),
    ("dramatiq.worker", "Worker", "start", roles.WORKER),
    ("rq.scheduler", "RQScheduler", "work", roles.MASTER),
    ("rq.worker", "Worker", "main_work_horse", roles.DEPUTY),
    ("rq.worker", "BaseWorker", "work", roles.WORKER),
)


def watch() -> None:
    """Watch the servers that this process has imported so far."""
    if not _switch.ENABLED:
        return
    for module, name, method, role in SIGNS:
        if not (kind := getattr(sys.modules.get(module), name, None)):
            continue
        if not (original := getattr(kind, method, None)):
            warn_once(f"{module} has no {name}.{method}, so workers count only from their first request")
        elif not hasattr(original, _MARK):
            setattr(kind, method, _as_a_sign(role, original))
    if type(uwsgi := sys.modules.get("uwsgi")) is ModuleType and hasattr(uwsgi, "worker_id"):
        _watch_uwsgi(uwsgi)


def _as_a_sign(role: int, original: Callable[..., Any]) -> Callable[..., Any]:
    seen_in = 0

    @wraps(original)
    def sign(*arguments: Any, **named: Any) -> Any:
        nonlocal seen_in
        if seen_in != os.getpid():
            seen_in = os.getpid()
            roles.take(role)
        return original(*arguments, **named)

    setattr(sign, _MARK, True)
    return sign


class _Uwsgi(ModuleType):
    """uWSGI has a place for only one hook, which uwsgidecorators and apps assign to without looking."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(
            name, partial(_after_the_fork, self, value) if name == "post_fork_hook" else value
        )


def _after_the_fork(uwsgi: Any, hook: Callable[[], object] | None) -> None:
    try:
        if hook:
            hook()
    finally:
        if uwsgi.worker_id():  # or else it is a mule or a spooler
            roles.take(roles.WORKER)


def _watch_uwsgi(uwsgi: Any) -> None:
    uwsgi.__class__ = _Uwsgi
    if uwsgi.worker_id():  # with lazy-apps, the fork is behind us
        roles.take_once_named(roles.WORKER)
    else:
        roles.take(roles.MASTER)
        uwsgi.post_fork_hook = getattr(uwsgi, "post_fork_hook", None)
