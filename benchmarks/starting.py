"""The time that a fresh interpreter takes to import forkmeter and make its first call."""

import compileall
import os
import site
import subprocess
import sys

import forkmeter.testing
from benchmarks.measure import report_cost, typical

ROUNDS = 30
OURS, THEIRS = "import forkmeter; forkmeter.entry('first').exit()", "import prometheus_client"
FLOOR = "import multiprocessing.shared_memory"


def seconds(statement: str, setup: str = "import os") -> float:
    """Without `site`, whose hook for an editable install would load part of what both sides need."""
    code = f"{setup}; from time import perf_counter as now; began = now(); {statement}; print(now() - began)"
    paths = os.pathsep.join([os.path.dirname(forkmeter.__path__[0]), *site.getsitepackages()])
    return float(
        subprocess.check_output([sys.executable, "-S", "-c", code], env=os.environ | {"PYTHONPATH": paths})
    )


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
