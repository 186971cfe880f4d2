"""A program that is started apart from the test, and so is a deployment of its own."""

import ast
import os
import signal
import subprocess
import sys

from tests.support.tools import ROOT

_PROGRAM = """
import ast, os, signal, sys
import forkmeter
from forkmeter.prometheus import *
from tests.support.calls import *

def in_a_worker(code, stays):
    done, tell = os.pipe()
    if not (pid := os.fork()):
        try:
            exec(code, globals())
            os.write(tell, b"y")
            while stays:
                signal.pause()
        except Exception:
            sys.excepthook(*sys.exc_info())
        os._exit(0)
    os.close(tell)
    assert os.read(done, 1)
    stays or os.waitpid(pid, 0)

for line in sys.stdin:
    answer = None
    exec(ast.literal_eval(line))
    print(repr(answer), flush=True)
"""


class Deployment:
    def __init__(self, code=""):
        self._process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=ROOT,
            start_new_session=True,
        )
        self.run(code)

    def run(self, code):
        """Gives what the code has put in `answer`."""
        print(repr(code), file=self._process.stdin, flush=True)
        return ast.literal_eval(self._process.stdout.readline())

    def in_a_worker(self, code, stays=False):
        self.run(f"in_a_worker({code!r}, {stays})")

    def kill(self):
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.communicate()  # until the workers have closed the pipe too

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()
