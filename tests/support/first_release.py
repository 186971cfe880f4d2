"""The real first release, built from this repository's history, for tests of a rolling upgrade."""

import fcntl
import functools
import os
import pickle
import select
import shutil
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

from tests.support.processes import DEADLINE
from tests.support.tools import ROOT, tool, unavailable

COMMIT = "e5de3cf"
_FOLDERS = ("shm", "collector", "exporter")
_FLAGS = (
    "-std=gnu11 -O2 -fwrapv -shared -fPIC -fvisibility=hidden -DNDEBUG -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64"
)

_SERVE = """
import ast, pickle, sys, traceback
names = {"__name__": "worker"}
while sys.stdin.buffer.peek(1):
    code, given = pickle.load(sys.stdin.buffer)
    names.update(given)
    try:
        tree = ast.parse(code)
        last = tree.body.pop().value if isinstance(tree.body[-1], ast.Expr) else ast.parse("None").body[0].value
        exec(compile(tree, "<test>", "exec"), names)
        answer = pickle.dumps((True, eval(compile(ast.Expression(last), "<test>", "eval"), names)))
    except Exception:
        answer = pickle.dumps((False, traceback.format_exc()))
    sys.stdout.buffer.write(answer)
    sys.stdout.buffer.flush()
"""


def path_of(app):
    return Path(f"/dev/shm/forkmeter.{app}")


def _build(folder):
    archive = subprocess.run([tool("git"), "archive", COMMIT, *_FOLDERS], cwd=ROOT, capture_output=True)
    if archive.returncode:
        unavailable(f"the first release is built from commit {COMMIT}, which this copy does not have")
    compiler = tool(sysconfig.get_config_var("CC").split()[0])  # the one for this Python's platform
    draft = folder.with_name(f"{folder.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    subprocess.run([tool("tar"), "-x"], input=archive.stdout, cwd=draft, check=True)
    headers = Path(sysconfig.get_path("include"))
    flags = [*_FLAGS.split(), f"-I{headers}", f"-idirafter{headers.parent}"]  # where Debian keeps pyconfig.h
    flags += ["-mcx16"] if os.uname().machine == "x86_64" else []
    library = draft / f"shm/forkmeter/_native{sysconfig.get_config_var('EXT_SUFFIX')}"
    subprocess.run(
        [compiler, *flags, *draft.glob("shm/native/*.c"), "-lm", "-o", library],
        env=os.environ | {"LD_PRELOAD": ""},  # the sanitizers are not for the compiler
        check=True,
    )
    draft.rename(folder)


@functools.cache
def environment():
    """The variables with which `sys.executable` imports the first release."""
    folder = ROOT / ".tools/first-release" / sysconfig.get_config_var("SOABI")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.with_name(f"{folder.name}.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            _build(folder)
    return {"PYTHONPATH": os.pathsep.join(str(folder / each) for each in _FOLDERS)}


class Process:
    """A Python with the first release, which runs the code that it is sent and keeps its names."""

    def __init__(self, **variables):
        self._process = subprocess.Popen(
            [sys.executable, "-c", _SERVE],
            env=os.environ | environment() | variables,
            cwd=ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.pid = self._process.pid

    def begin(self, code, **names):
        pickle.dump((textwrap.dedent(code), names), self._process.stdin)
        self._process.stdin.flush()
        return self

    def result(self):
        assert select.select([self._process.stdout], [], [], DEADLINE)[0], "the first release hangs"
        succeeded, value = pickle.load(self._process.stdout)
        assert succeeded, value
        return value

    def run(self, code, **names):
        """The value of the code's last line, if that is an expression."""
        return self.begin(code, **names).result()

    def kill(self):
        with self._process:
            self._process.kill()
