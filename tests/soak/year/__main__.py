"""A year of deploys on the manual clock, under kills and stops. Run by `make soak ARGS=year`."""

import argparse
import random
import signal
import sys
import time

from tests.soak.year.driver import MAX_SERIES, PHASES, year
from tests.soak.year.verdict import coverage, memory

MARKS = {True: "ok", False: "WRONG", None: ""}

parser = argparse.ArgumentParser(prog="make soak ARGS='year ...'", description=__doc__)
parser.add_argument("--deploys", type=int, default=1000, help="1000 make a year")
parser.add_argument(
    "--seed", type=int, default=random.randrange(10**6), help="it cannot fix the processes' timing"
)
parser.add_argument("--max-series", type=int, default=MAX_SERIES, help="0 for forkmeter's default")
options = parser.parse_args()
if options.deploys < 20 or 0 < options.max_series < MAX_SERIES:
    parser.error(f"it takes at least 20 deploys and {MAX_SERIES} series")

signal.signal(signal.SIGTERM, signal.default_int_handler)
print(f"{options.deploys} deploys, seed {options.seed}", flush=True)
began = time.monotonic()
with year(options.deploys, options.seed, options.max_series or None) as simulated:
    simulated.run()
print(
    f"{time.monotonic() - began:.0f} s,",
    ", ".join(f"{count} {name}" for name, count in simulated.events.items()),
)
for name, hits in simulated.hits.items():
    phases = ", ".join(f"{hits[phase]} {phase}" for phase in PHASES)
    print(f"{hits.total()} {name}, of which inside a step of a sweep: {phases}")
findings = [*coverage(simulated), *memory(simulated)]
for is_sound, text in findings:
    print(f"{MARKS[is_sound]:5} {text}")
sys.exit(any(is_sound is False for is_sound, _ in findings))
