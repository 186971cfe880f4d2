"""What the app does, and its limits. The clock moves in ticks, and stands still between them."""

from typing import NamedTuple

import forkmeter
from forkmeter._rules import worker
from forkmeter.prometheus import Counter
from tests.soak.year.releases import CODES, Call

TICK_SECONDS = 40
RETIRE_AFTER = 60  # what one tick leaves out is kept, and what two do may go
MAX_SERIES = 128  # so few that the passing ones must be retired
PERMITS = 16
ORDERS = "own", "orders", "all"


class Limit(NamedTuple):
    calls: int
    ticks: int = 1  # for which a call counts


LIMITS = {"rate": Limit(24), "exact": Limit(32, ticks=2), "blocks": Limit(70), "two limits": Limit(12)}
RULES = {
    "flow": [{"resource": "rate", "count": 24}, {"resource": "pool", "grade": 0, "count": PERMITS}],
    "quota": [
        {"name": name, "resources": [name], "limit": limit}
        for name, limit in {
            "exact": "32/minute",
            "blocks": "70/30 seconds",
            "two limits": "20/10 seconds; 12/30 seconds",  # the first is refunded when the second refuses
        }.items()
    ],
}

# Every job but the last is a call. A `{}` in its names is the tick, so that they are new in each.
CALLS = [
    Call("page", code="200"),
    Call("page", code=CODES[-1]),
    Call("page", "failing", "500", fate="failed"),
    *(Call("shop", f"visitor {number} {{}}", CODES[number], is_passing=True) for number in range(4)),
    *(Call("db", "", CODES[number], f"job {number} {{}}") for number in range(3)),
    Call("rate", limit="flow"),
    Call("pool"),
    Call("exact", limit="quota", value="a key"),
    Call("blocks", limit="quota", value="a key"),
    Call("two limits", limit="quota", value="key {}"),
]
COUNTING = len(CALLS)
JOBS = range(COUNTING + 1)


def jobs_of(*resources):
    return [job for job, call in enumerate(CALLS) if call.resource in resources]


def figures_of(job, outcome):
    if job == COUNTING:
        return [ORDERS] * (outcome == "ended")
    return CALLS[job].figures(outcome)


def declare_orders():
    return Counter("orders", "Help.", ["key"], registry=None).labels("all")


def prepare(job, tick, orders):
    """A function that does the job once, and returns whether it was refused."""
    if job == COUNTING:
        return lambda: bool(orders.inc())
    call, entry = CALLS[job], forkmeter.entry
    resource, code, fails = call.resource, call.code or None, call.fate == "failed"
    origin, context, key = (name.format(tick) for name in (call.origin, call.context, call.value))

    def plain():
        try:
            with entry(resource, origin=origin, key=key) as running:
                running.response_code = code
                running.add_traffic(0, 1)
                if fails:
                    running.fail()
        except forkmeter.Blocked:
            return True
        return False

    def in_context():
        with forkmeter.context(context):
            return plain()

    return in_context if context else plain


def remembered_plans():
    """A hook that remembers the jobs' checks. Drawing them up anew would take most of a victim's life."""
    planner, plans = worker._planner, {}

    def plan(*names):
        if (resource := names[1]) not in plans:
            plans[resource] = planner(*names)
        return plans[resource]

    return lambda segment, holds: (plan, [])


def door(version):
    """Rules that tell which load they came from. Their size varies, so that shelves need new memory."""
    return [{"resource": "door", "limitApp": f"{version},{version ** (version % 3 * 60)}"}]
