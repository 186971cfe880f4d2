"""A whole run, and whether its signals fell where they prove something."""

from collections import Counter
from typing import NamedTuple

import forkmeter.testing
from tests.soak.kills import work
from tests.soak.kills.driver import Driver
from tests.soak.year.processes import Process

BATCH = 250  # kills between thorough checks. A batch that does not end means that somebody is stuck
# The least share of the kills that each activity must get, and a quarter of it of the stops.
SHARES = {
    "recording": 0.1,
    "retiring": 0.05,
    "loading rules": 0.03,
    "spending a quota": 0.05,
    "taking a flow limit": 0.02,
    "joining": 0.01,
}


class Counts(NamedTuple):
    kills: Counter  # by activity, or `None` between two jobs
    stops: Counter
    phases: Counter  # of the kills while retiring
    events: Counter

    def too_rare(self):
        kills, stops = (sum(each[activity] for activity in SHARES) for each in (self.kills, self.stops))
        wanted = {f"kills while {name}": (self.kills[name], kills * share) for name, share in SHARES.items()}
        wanted |= {
            f"stops while {name}": (self.stops[name], stops * share / 4) for name, share in SHARES.items()
        }
        wanted["kills in the phases retire and fold"] = (
            self.phases["retire"] + self.phases["fold"],
            kills / 200,
        )
        return [
            f"{name}: {count}, not {int(least)}"
            for name, (count, least) in wanted.items()
            if count < int(least)
        ]


def batches(kills, seed):
    """Gives the counts after each. Raises `AssertionError` for a broken promise."""
    settings = {"max_series": work.MAX_SERIES, "max_workers": 4, "max_keys": 64, "buckets": [1]}
    with forkmeter.testing.App(retire_after=work.RETIRE_AFTER, **settings) as app:
        driver = Process(Driver, app.name, seed)
        try:
            driver.answer()
            for so_far in [*range(BATCH, kills, BATCH), kills]:
                try:
                    counts = Counts(*driver.ask("run", so_far).answer())
                except AssertionError as error:
                    raise AssertionError(f"{error}within the first {so_far:,} kills") from None
                yield so_far, counts
        finally:
            driver.kill()
