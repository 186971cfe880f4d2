"""How much of a key's limit a host should hold. The store sees to it that no answer here can break the limit."""

import math

FADING_SECONDS = 0.5  # a host's *demand* is the calls that it was asked for, each fading by 1/e in this time
QUIET_PART = 8  # a key is in play while some host has spent more than this part of the equal share

_SHORTAGE_SECONDS = 0.1  # the budget is short if demand would take what is free within this time
_IDLE_PART = 4  # hosts share equally as if their demand were this part of what is free


def equal_share(limit: int, hosts: int) -> int:
    return -(-limit // hosts)


def faded(demand: float, seconds: float) -> float:
    return demand * math.exp(-seconds / FADING_SECONDS)


def is_pressed(free: int, demand: float) -> bool:
    """Whether the fleet's demand has a say in the targets, which must then be looked at again as it fades."""
    return demand > max(free / (4 * _IDLE_PART), 0.25)


def target(
    budget: int, free: int, hosts: int, lease: int, used: int, demand: float, all_demand: float
) -> int:
    """The `hosts` that are active have `budget` between them, and have not spent `free` of it."""
    if free <= all_demand * _SHORTAGE_SECONDS / FADING_SECONDS:
        # Otherwise a host would spend again each call of its own that expires, and a newcomer would never get one.
        if is_pressed(free, all_demand):
            return max(math.ceil(budget * demand / all_demand - 0.25), 0)
        return max(used + min(free, 0), 0)
    idle = free / _IDLE_PART
    part = free * (demand + idle / hosts) / (all_demand + idle)
    # A lease that is nearly right stays, so that one call does not make every host report.
    return lease if 0.75 * part <= lease - used <= part else used + int(0.875 * part)
