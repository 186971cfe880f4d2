"""A task is an inbound call. One that a rule refuses goes back to its queue, and is never dropped."""

import random
import time
from collections.abc import Callable, Sequence

from forkmeter._errors import Blocked
from forkmeter._log import warn_once
from forkmeter._native import Entry, request_entry

SUCCESS, FAILURE, RETRY = "SUCCESS", "FAILURE", "RETRY"

# A message's header that holds the seconds for which rules have delayed it so far.
WAITED = "forkmeter_waited"

_UNKNOWN_WAIT = 0.1
_LONGEST_DELAY = 60.0  # so that a change of rules is soon noticed, and no broker thinks the message lost

_jitter = random.SystemRandom()  # which differs between forks, and leaves the app's seeded sequence alone

# Given the refusal, the delay in seconds, and the new value for WAITED.
PutBack = Callable[[Blocked, float, float], object]


def begin(context: str, name: str, args: Sequence[object], waited: object, put_back: PutBack) -> Entry | None:
    """The task's call, or `None` if it was refused and has been put back.

    If it cannot be put back, this worker may hold the only copy. It then waits, and asks the rules again.
    """
    so_far = float(waited) if isinstance(waited, int | float) and waited > 0 else 0.0
    while True:
        try:
            return request_entry(context, name, "", None, False, args)
        except Blocked as blocked:
            delay = _delay(blocked, so_far)
            so_far += delay
            try:
                put_back(blocked, delay, so_far)
                return None
            except Exception:
                message = f"cannot put the refused task {name!r} back in its queue, so it waits in its worker"
                warn_once(message, with_traceback=True)
        time.sleep(delay)


def _delay(blocked: Blocked, waited: float) -> float:
    """Spread over a time that grows with the wait, so that a backlog neither returns at once nor spins."""
    half = _LONGEST_DELAY / 2
    return min(blocked.retry_after or _UNKNOWN_WAIT, half) + _jitter.uniform(0, min(0.5 + waited / 2, half))


def end(call: Entry, code: str) -> None:
    """With no exception, or with one that is only the task's way to tell its library something."""
    call.response_code = code
    if code == FAILURE:
        call.fail()
    call.exit()


def end_with(call: Entry, error: BaseException) -> None:
    """A refusal further in is no error, but it fails the task like any other exception."""
    if isinstance(error, Blocked):
        call.response_code = FAILURE
    call._exit_with(error, FAILURE)
