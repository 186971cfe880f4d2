"""The time that a fresh interpreter takes to import forkmeter and make its first call."""

import compileall
import subprocess
import sys

import forkmeter.testing
from benchmarks.measure import report_cost, typical

ROUNDS = 30
OURS, THEIRS = "import forkmeter; forkmeter.entry('first').exit()", "import prometheus_client"
FLOOR = "import multiprocessing.shared_memory"


def seconds(statement: str, setup: str = "pass") -> float:
    code = f"{setup}; from time import perf_counter as now; began = now(); {statement}; print(now() - began)"
    return float(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)


if __name__ == "__main__":
    compileall.compile_dir(forkmeter.__path__[0], quiet=1)  # as pip has done for the peer
    with forkmeter.testing.App(real_clock=True) as app:
        ours, theirs, floor = typical([list(map(seconds, (OURS, THEIRS, FLOOR))) for _ in range(ROUNDS)])
        report_cost("Import and first call", ours, f"`{THEIRS}`", theirs, at_most=0.5)
        report_cost("Import and first call", ours, f"`{FLOOR}`, which is part of it", floor)
        ours, theirs = typical(
            [[seconds(each, "import flask") for each in (OURS, THEIRS)] for _ in range(ROUNDS)]
        )
        report_cost("Import and first call, after `import flask`", ours, f"`{THEIRS}`", theirs)
        assert app.figures().calls == 2 * ROUNDS
