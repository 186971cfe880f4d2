"""Faults that do no harm until a worker dies or stops at the wrong instruction, and a build with one of them."""

import os
import shutil
import sysconfig
from typing import NamedTuple

from tests.support.tools import ROOT, compile_c


class Fault(NamedTuple):
    file: str
    right: str
    wrong: str
    verdict: str  # a pattern for what the run must say

    def build(self, folder):
        """Returns the variables with which Python imports it."""
        shutil.copytree(ROOT / "shm", folder, ignore=shutil.ignore_patterns("*.so", "models"))
        file = folder / "native/core" / self.file
        source = file.read_text()
        assert source.count(self.right) == 1, f"{self.file} has changed where the fault goes"
        file.write_text(source.replace(self.right, self.wrong))
        headers = f"-iquote{folder}/native", f"-I{sysconfig.get_path('include')}"
        library = folder / "forkmeter/_native.so"
        compile_c(
            "-shared", "-fPIC", "-fvisibility=hidden", *headers, *folder.rglob("*.c"), "-lm", "-o", library
        )
        return os.environ | {"PYTHONPATH": str(folder)}


FAULTS = {
    "a dead worker keeps its permits": Fault(
        "limits/permits.c",
        "freed |= fm_cas(word, &seen, 0);",
        ";",
        "permit leaked",
    ),
    "a sweep goes on from where a dead worker left it": Fault(
        "sweep/sweep.c",
        "if (last || phase >= PHASES",
        "if (phase >= PHASES",
        "call lost|call doubled|total fell",
    ),
    "an abandoned call is added where it must be stored": Fault(
        "calls/flight.c",
        "atomic_store(&series->killed, (uint32_t)fm_detail(word));",
        "fm_add(&series->killed, 1);",
        "call doubled|total fell",
    ),
    "a stopped worker writes over what others have spent of a quota": Fault(
        "limits/budgets.c",
        "return fm_pair_cas(&budget->pair, pair, next)",
        "*pair = fm_pair_load(&budget->pair); return fm_pair_cas(&budget->pair, pair, next)",
        "limit exceeded",
    ),
}
