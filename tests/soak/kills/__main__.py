"""Kill and stop workers at random instructions, and hold the segment against a ledger. Run by `make kills`."""

import argparse
import os
import random
import signal
import sys
import time

from tests.soak.kills.run import SHARES, batches

parser = argparse.ArgumentParser(prog="make kills", description=__doc__)
parser.add_argument("kills", type=int, help="how many must fall inside an activity")
parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="it cannot fix the timing")
options = parser.parse_args()
if options.kills < 1:
    parser.error("it takes at least one kill")

signal.signal(signal.SIGTERM, signal.default_int_handler)
os.sched_setaffinity(
    0, {random.choice(sorted(os.sched_getaffinity(0)))}
)  # one process runs at a time, and waking another core is slow
print(f"{options.kills:,} kills, seed {options.seed}", flush=True)
began = time.monotonic()
for so_far, counts in batches(options.kills, options.seed):
    if so_far % 25_000 == 0:
        print(
            f"{so_far:9,} in {time.monotonic() - began:.0f} s; {counts.events['bytes of the segment']:,} bytes",
            flush=True,
        )

print(f"\n{'':24}{'kills':>10}{'stops':>10}")
for activity in SHARES:
    print(f"{activity:24}{counts.kills[activity]:10,}{counts.stops[activity]:10,}")
print(f"{'between jobs, uncounted':24}{counts.kills[None]:10,}{counts.stops[None]:10,}\n")
print("kills by the sweep's phase:", ", ".join(f"{count:,} {name}" for name, count in counts.phases.items()))
print(", ".join(f"{count:,} {name}" for name, count in counts.events.items()))
if too_rare := counts.too_rare():
    sys.exit("too few to prove anything: " + "; ".join(too_rare))
print(f"ok: every promise held, in {time.monotonic() - began:.0f} s")
