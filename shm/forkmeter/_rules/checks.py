"""The steps that the C core can run a call through. The numbers here are those in native.h and py_plan.c."""

import math
from enum import IntEnum
from typing import NamedTuple

from forkmeter._rules.schema import Rule


class Op(IntEnum):
    """Each with its states, its `numbers` and its `helper`.

    For a flow rule, a helper that is a str names a resource that must have been entered for the check to apply.
    """

    REFUSE = 1  # helper: refuse only if this returns True; None for always
    GATE = 2  # a gate
    PERMITS = 3  # a pool; (whether a batch needs room for all of its calls)
    WARM = 4  # a gate by whole seconds, and the tokens; (period). Gives the next check its limit
    QUEUE = 5  # the last turn; (longest wait in ms, the ns to round a turn's length to)
    SLOW = 6  # gates of finished calls, their time and their shortest time, which it adds to at each exit
    CROWDED = 7  # a pool, and gates of finished calls and their shortest time; helper: as for REFUSE
    BREAKER = 8  # the breaker; (grade, ms open, ms of an interval, fewest calls, slowest good ms)
    VALUE_TOKENS = 9  # a table; (index, seconds, burst); helper: the limits of single values
    VALUE_QUEUE = 10  # a table; (index, seconds, longest wait in ms); helper: likewise
    VALUE_PERMITS = 11  # a pool; (index); helper: likewise
    SLOT = 12  # helper: given the count and the args, raises Blocked or returns a hook for the exit


class Measure(IntEnum):
    """What a state follows, and so has to catch up with when the rules change."""

    OWN = 0  # nothing: it is a rule's own, and starts from zero with each epoch
    PASSED = 1
    PASSED_BY_SECOND = 2
    FINISHED = 3
    MILLISECONDS = 4
    SHORTEST = 5
    IN_FLIGHT = 6


class State(NamedTuple):
    salt: int
    resource: str  # empty for all inbound calls
    pooled_salt: int  # where callers can make any number of these: the one to share when there is no room
    epoch: int
    measure: Measure
    context: str | None = None
    origin: str | None = None


READS, TAKES = -1, -2
WARM_LIMIT = -1.0


class Check(NamedTuple):
    op: Op
    kind: str
    rule: Rule | None
    states: tuple[State, ...] = ()
    limit: float = math.inf
    numbers: tuple[float, ...] = (0,) * 5
    source: int = READS  # or TAKES, or the position of the earlier check that took from the same state
    helper: object = None


def numbers(*given: float) -> tuple[float, ...]:
    return (*given, 0, 0, 0, 0, 0)[:5]
