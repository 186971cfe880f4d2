"""What each release of the simulated app does, and the figures by which that must show.

A name that has gone never comes back, so a figure's total is everything that the ledger has for it. Only
the passing callers and contexts return, and those are judged by the sums that outlive them.
"""

from functools import lru_cache
from typing import NamedTuple

TICKS = 6  # of the clock in one deploy
TICK_SECONDS = 365 * 86400 // 1000 // TICKS
RETIRE_AFTER = TICK_SECONDS + 60  # what one tick leaves out is kept, and what two do may go
WORKERS = 2  # of each release
LONG_SECONDS = TICK_SECONDS * 5 // 2  # for which a breaker stays open and a quota stays spent
CODES = [
    "200",
    "404",
    "503",
    *(f"A_LONG_RESPONSE_CODE_{number}".ljust(8 * number, "!") for number in range(9)),
]
RULE_KINDS = ("flow", "degrade", "param")
MOST_ADMITTED = 7  # by any limit


class Call(NamedTuple):
    resource: str
    origin: str = ""
    code: str = ""
    context: str = ""
    fate: str = "finished"  # or "failed" or "abandoned"
    limit: str = ""  # the kind of rule that admits its count in each tick
    value: str = ""  # of the hot parameter
    is_passing: bool = False  # its series may be retired, and only its duration is sure to stay

    def figures(self, outcome):
        """Those that rise by one when it is "in flight", or is "admitted", "blocked", "ended" or "abandoned"."""
        series = self.resource, self.origin
        if outcome == "admitted":
            return [(outcome, *series, self.value)] if self.limit else []
        if outcome == "ended":
            errors = [("errors", *series)] * (self.fate == "failed")
            own = [("calls", *series, self.code), ("sent", *series), *errors]
            return [("durations", self.resource), *([] if self.is_passing else own)]
        return [] if self.is_passing else [(outcome, *series)]


def names(prefix, count, deploy):
    """Each deploy renames a tenth of them."""
    return [f"{prefix}{number}_v{(deploy + number) // 10}" for number in range(count)]


def rules(kind, count, deploy=None):
    """A release's rules name its resources. The operator's, with no `deploy`, match those of any release."""

    def of(resource):
        is_regex = deploy is None
        return {"resource": f"{resource} {'.*' if is_regex else deploy}", "regex": is_regex, "count": count}

    return {
        "flow": [
            of("rate"),
            {"resource": "partners", "limitApp": "other", "count": count},
            {"resource": "idle pool", "grade": 0, "count": count},
            {"resource": "busy pool", "grade": 0, "count": count},
        ],
        "degrade": [
            of("payments")
            | {"grade": 2, "count": count - 1, "minRequestAmount": 1, "timeWindow": LONG_SECONDS}
        ],
        "param": [
            {"resource": "search", "paramIdx": 0, "count": count},
            {"resource": "pool by value", "paramIdx": 0, "grade": 0, "count": count},
            {"resource": "browse", "paramIdx": 0, "count": count},
            of("quota") | {"paramIdx": 0, "durationInSec": LONG_SECONDS},
        ],
    }[kind]


class Release:
    def __init__(self, deploy):
        self.deploy = deploy
        self.count = MOST_ADMITTED - deploy // 2 % 3  # of its rules; more than the workers of two releases
        self.stream = Call(f"stream {deploy}")  # each worker holds some for as long as it lives
        self.limited = [
            Call(f"rate {deploy}", limit="flow"),
            *(Call("partners", origin, limit="flow") for origin in names("partner", 2, deploy)),
            *(Call("search", limit="param", value=value) for value in names("user", 2, deploy)),
        ]
        routes = names("/route", 20, deploy)
        self.calls = [
            *(Call(route, code=CODES[at % len(CODES)]) for at, route in enumerate(routes)),
            *(Call(routes[0], "codes", code) for code in CODES),
            *(Call(route, "failing", "500", fate="failed") for route in routes[:3]),
            *(Call(route, "leaving", fate="abandoned") for route in routes[:3]),
            *(Call("shop", origin, "200") for origin in names("caller", 50, deploy)),
            *(Call("db", "", CODES[at], job) for at, job in enumerate(names("job", 10, deploy))),
            Call("db", context=f"migration {deploy}", fate="abandoned"),
            Call("db", context=f"migration {deploy}", fate="failed"),
            *self.limited * (MOST_ADMITTED + 1),
        ]
        self.counters = [
            *(("orders", customer) for customer in names("customer", 5, deploy)),
            *((name, "all") for name in names("jobs", 10, deploy)),
        ]
        self.histograms = [("weights", product) for product in names("product", 3, deploy)]
        self.gauges = [("present", f"release{deploy}"), (f"present_v{deploy // 4}", f"release{deploy}")]

        outcomes = ("in flight", "admitted", "blocked", "ended", "abandoned")
        calls = {*self.calls, self.stream, *passing_calls(0, 1)}
        self.figures = {figure for call in calls for outcome in outcomes for figure in call.figures(outcome)}
        self.figures |= {("own", *each) for each in (*self.counters, *self.histograms)}


release = lru_cache(maxsize=4)(Release)


def passing_calls(tick, crowd):
    """Callers that come once, and callers and contexts that come back just when they may be retired."""
    for number in range(crowd):
        yield Call("shop", f"visitor {tick} {number}", CODES[number % len(CODES)], is_passing=True)
    for pause in (2, 3):
        yield Call("shop", f"every {pause} ticks from {tick % pause}", is_passing=True)
        yield Call("db", "", CODES[pause], f"every {pause} ticks from {tick % pause}")
