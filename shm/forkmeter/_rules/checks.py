"""The steps that the C core can run a call through."""

import math
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from forkmeter import _native
from forkmeter._rules.schema import Rule


class Op(IntEnum):
    """Each with its states, its `numbers` and its `helper`.

    For a flow rule, a helper that is a str names a resource that must have been entered for the check to apply.
    """

    # Helper: refuse only if this returns True; None for always
    REFUSE = _native.OP_REFUSE
    # A gate
    GATE = _native.OP_GATE
    # A pool; (whether a batch needs room for all of its calls)
    PERMITS = _native.OP_PERMITS
    # A gate by whole seconds, and the tokens; (period). Gives the next check its limit
    WARM = _native.OP_WARM
    # The last turn; (longest wait in ms, the ns to round a turn's length to)
    QUEUE = _native.OP_QUEUE
    # Gates of finished calls, their time and their shortest time, which it adds to at each exit
    SLOW = _native.OP_SLOW
    # A pool, and gates of finished calls and their shortest time; helper: as for REFUSE
    CROWDED = _native.OP_CROWDED
    # The breaker; (grade, ms open, ms of an interval, fewest calls, slowest good ms)
    BREAKER = _native.OP_BREAKER
    # A name for its values' states; (index, seconds, burst); helper: the limits of single values
    VALUE_TOKENS = _native.OP_VALUE_TOKENS
    # Likewise; (index, seconds, longest wait in ms); helper: likewise
    VALUE_QUEUE = _native.OP_VALUE_QUEUE
    # Likewise; (index); helper: likewise
    VALUE_PERMITS = _native.OP_VALUE_PERMITS
    # (index); helper: the `Terms` for each value
    VALUE_QUOTA = _native.OP_VALUE_QUOTA
    # (whether the call's key counts, whether the caller is told how it stands); helper: the `Terms`
    QUOTA = _native.OP_QUOTA
    # Helper: given the count and the args, raises Blocked or returns a hook for the exit
    SLOT = _native.OP_SLOT


class Measure(IntEnum):
    """What a state follows, and so has to catch up with when the rules change."""

    OWN = _native.MEASURE_OWN  # nothing: it is a rule's own, and starts from zero with each fingerprint
    PASSED = _native.MEASURE_PASSED
    PASSED_BY_SECOND = _native.MEASURE_PASSED_BY_SECOND
    FINISHED = _native.MEASURE_FINISHED
    MILLISECONDS = _native.MEASURE_MILLISECONDS
    SHORTEST = _native.MEASURE_SHORTEST
    IN_FLIGHT = _native.MEASURE_IN_FLIGHT


class State(NamedTuple):
    salt: int
    resource: str  # empty for all inbound calls
    pooled_salt: int  # where callers can make any number of these: the one to share when there is no room
    fingerprint: int
    measure: Measure
    context: str | None = None
    origin: str | None = None
    seconds: float = 0  # for how long after a call it can differ from a new one, beyond a gate's window


class Check(NamedTuple):
    op: Op
    kind: str
    rule: Rule | None
    states: tuple[State, ...] = ()
    limit: float = math.inf
    numbers: tuple[float, ...] = (0,) * _native.CHECK_NUMBERS
    source: int = _native.READS  # or TAKES, or the position of the check that took from the same state
    helper: object = None
    is_dry: bool = False  # a refusal is counted, and the call goes on
    count_refusal: Callable[[int], object] | None = None


def numbers(*given: float) -> tuple[float, ...]:
    return given + (0,) * (_native.CHECK_NUMBERS - len(given))
