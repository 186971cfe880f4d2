"""Whether this process is a worker, as shown in its lane.

A process learns its role from its server, or else becomes a worker with its first inbound call. A role ends at a fork.
One with no role, such as a script, counts among the workers while it has a lane, but does not keep a server up.
"""

import os

from forkmeter import _native, _switch
from forkmeter._segment import attach, complaints
from forkmeter._segment.settings import DEFAULT_APP
from forkmeter._serving import listeners

WORKER = complaints.SERVES
MASTER = complaints.IS_NO_WORKER
DEPUTY = complaints.SERVES | complaints.IS_NO_WORKER  # it does one job for a worker that waits meanwhile

_taken = 0, 0  # a process, and the role that its server gave it
_told: object = None  # the process and the segment for which the listeners were last written


def own() -> int:
    pid, role = _taken
    return role if pid == os.getpid() else 0


def take(role: int) -> None:
    """A worker attaches, so call this only once the app has been loaded, and has had its chance to configure."""
    global _taken, _told
    if _switch.ENABLED:
        _taken, _told = (os.getpid(), role), None
        if role == WORKER:
            _native.now()
        _show()


def take_once_named(role: int) -> None:
    """For an app that is still being loaded. If it has no name yet, `configure` or the first call attaches."""
    global _taken
    _taken = os.getpid(), role
    if _native.attached() or attach.current_settings().app != DEFAULT_APP:
        take(role)
    elif _show not in attach.after_attaching:
        attach.after_attaching.append(_show)


def _mark(role: int) -> None:
    _native.complain(role, True)
    _native.complain((WORKER | MASTER) & ~role, False)


def _show() -> None:
    global _told
    if (role := own()) and (segment := _native.attached()):
        _mark(role)
        if role == WORKER and _told != (place := (os.getpid(), segment.path, segment.identity)):
            _told = place
            listeners.tell(is_enlisted=True)


def _at_first_request() -> None:
    if not own() & complaints.IS_NO_WORKER:  # a master may send itself a request, to warm up
        _mark(WORKER)
        listeners.tell(is_enlisted=False)


attach.upon_use.append(_show)
_native.set_hooks(serving=_at_first_request)
