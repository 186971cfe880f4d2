"""What goes wrong in the demo, and when. All its processes go by one clock, and the whole repeats."""

import os
import time
from typing import NamedTuple

ROUND_SECONDS = 240
BEGAN_VARIABLE = "DEMO_BEGAN"

began = float(os.environ.get(BEGAN_VARIABLE) or time.monotonic())


class Incident(NamedTuple):
    first_second: int
    last_second: int

    @property
    def is_on(self) -> bool:
        return self.first_second <= (time.monotonic() - began) % ROUND_SECONDS < self.last_second


HANGING_REPORT = Incident(0, 10)
GREEDY_CUSTOMER = Incident(15, 150)
BAD_RELEASE = Incident(30, 150)
SLOW_CARRIER = Incident(40, 130)
PAYMENT_OUTAGE = Incident(180, 195)


def version() -> str:
    """Each round has a bad release, and one that mends it."""
    seconds = time.monotonic() - began
    minor = int((seconds - BAD_RELEASE.first_second) // ROUND_SECONDS) + 1
    return f"1.{minor}.{int(minor > 0 and not BAD_RELEASE.is_on)}"
