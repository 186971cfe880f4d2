"""ThreadSanitizer on `workers.c`. It follows the orderings that the code asks for, and not those that x86 gives."""

import subprocess
from pathlib import Path

import pytest

from tests.support.tools import ROOT, compile_c, tool

pytestmark = pytest.mark.long

HERE = Path(__file__).parent


def run_workers(folder, *flags):
    sources = HERE / "workers.c", *ROOT.glob("shm/native/core/**/*.c")
    compile_c("-O1", "-g", "-fsanitize=thread", "-w", *flags, *sources, "-lm", "-o", folder / "workers")
    # Older sanitizers cannot start where addresses are as random as in recent kernels.
    command = [tool("setarch"), "--addr-no-randomize", folder / "workers", folder / "segment-XXXXXX"]
    return subprocess.run(command, env={"TSAN_OPTIONS": "halt_on_error=1"}, capture_output=True, text=True)


def test_threads_that_record_limit_sweep_and_read_do_not_race(tmp_path):
    result = run_workers(tmp_path)

    assert (result.returncode, result.stderr) == (0, "")
    assert "records made" in result.stdout


@pytest.mark.endurance
def test_they_race_if_swaps_lose_their_ordering(tmp_path):
    result = run_workers(tmp_path, "-include", HERE / "planted.h")

    assert "ThreadSanitizer: data race" in result.stderr
