"""The C code's structure, which the compiler does not hold it to."""

import re
from graphlib import TopologicalSorter

from tests.support.tools import ROOT

NATIVE = ROOT / "shm/native"
SOURCES = {str(path.relative_to(NATIVE)): path.read_text() for path in NATIVE.rglob("*.[ch]")}


def files_with(pattern):
    return {name for name, text in SOURCES.items() if re.search(pattern, re.sub(r"(?s)/\*.*?\*/", "", text))}


def test_includes_go_round_in_no_circle():
    """A header and its source file count as one, so this also finds two files that call each other."""
    uses = {}
    for name, text in SOURCES.items():
        uses.setdefault(name[:-2], set()).update(set(re.findall(r'#include "(.*)\.h"', text)) - {name[:-2]})

    order = list(TopologicalSorter(uses).static_order())

    assert order.index("core/layout") < order.index("python/module")


def test_the_core_knows_no_python():
    assert {name.partition("/")[0] for name in files_with(r'\bPy[A-Z_]|Python\.h|"python/')} == {"python"}


def test_what_only_linux_has_is_in_one_place():
    only_linux = r"F_OFD_|MADV_|_COARSE|MAP_NORESERVE|O_TMPFILE|O_PATH|/proc/|syscall\(|getrandom"

    assert files_with(only_linux) == {"core/linux.c", "core/linux.h"}
