"""A short `make kills`, and the same run on builds with a planted fault."""

import re
import subprocess
import sys

import pytest

from tests.soak.kills.planted import FAULTS
from tests.support.tools import ROOT

pytestmark = pytest.mark.long


def kill(count, env=None):
    command = [sys.executable, "-m", "tests.soak.kills", str(count), "--seed=1"]
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)


def test_thousands_of_kills_break_no_promise():
    result = kill(3000)

    assert (result.returncode, "every promise held" in result.stdout) == (0, True), (
        result.stdout + result.stderr
    )


@pytest.mark.parametrize(
    "fault", [pytest.param(name, marks=[pytest.mark.endurance] * bool(at)) for at, name in enumerate(FAULTS)]
)
def test_a_planted_fault_is_caught(fault, tmp_path):
    result = kill(300_000, FAULTS[fault].build(tmp_path / "shm"))

    verdict = re.search(rf"AssertionError: ({FAULTS[fault].verdict}).*", result.stderr)
    assert verdict, result.stdout + result.stderr
    print(verdict[0], result.stderr.splitlines()[-1], sep="\n")
