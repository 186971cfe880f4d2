"""Real child processes for tests, and waiting without sleeping blindly."""

import mmap
import os
import signal
import subprocess
import sys
import textwrap
import time
import traceback
from contextlib import ExitStack, contextmanager

import multiprocess

DEADLINE = 60
NOBODY = 65534


def eventually(probe, expected=True, *, seconds=DEADLINE):
    """Poll until `probe()` equals `expected` or, for True, is true. Returns its value."""
    deadline, pause = time.monotonic() + seconds, 0.002
    while True:
        value = probe()
        if value == expected or (expected is True and value):
            return value
        assert time.monotonic() < deadline, f"still {value!r}, not {expected!r}, after {seconds} s"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)


def run_python(code, *, prefix=(), env=None, check=True):
    result = subprocess.run(
        [*prefix, sys.executable, "-c", textwrap.dedent(code)],
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=3 * DEADLINE,
    )
    assert not check or result.returncode == 0, result.stderr
    return result


def _serve(pipe):
    while True:
        function, args = pipe.recv()
        try:
            pipe.send((True, function(*args)))
        except Exception:
            pipe.send((False, traceback.format_exc()))


class Child:
    """A forked process that runs whatever functions it is sent."""

    def __init__(self):
        self._pipe, theirs = multiprocess.Pipe()
        self._process = multiprocess.get_context("fork").Process(target=_serve, args=(theirs,))
        self._process.start()
        theirs.close()
        self.pid = self._process.pid

    def begin(self, function, *args):
        self._pipe.send((function, args))
        return self

    def has_result(self):
        return self._pipe.poll()

    def result(self):
        assert self._pipe.poll(DEADLINE), "the child hangs"
        succeeded, value = self._pipe.recv()
        assert succeeded, value
        return value

    def run(self, function, *args):
        return self.begin(function, *args).result()

    def stop(self):
        os.kill(self.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED)

    def resume(self):
        os.kill(self.pid, signal.SIGCONT)

    def kill(self):
        self._process.kill()
        self._process.join()
        self._pipe.close()


class Children(ExitStack):
    def fork(self):
        child = Child()
        self.callback(child.kill)
        return child

    def run_together(self, count, function, *args):
        """Run the function in that many new processes, released at the same moment."""
        start, go = os.pipe()
        children = [self.fork() for _ in range(count)]
        for child in children:
            child.begin(os.read, start, 1).begin(function, *args)
        os.write(go, bytes(count))
        results = [(child.result(), child.result())[1] for child in children]
        os.close(start)
        os.close(go)
        return results


def become(user, *groups):
    os.setgroups(groups)
    os.setgid(user)
    os.setuid(user)


@contextmanager
def forked(function, *args):
    """The PID of a bare fork that runs the function. It is killed when the block ends."""
    if not (pid := os.fork()):
        try:
            function(*args)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    try:
        yield pid
    finally:
        os.kill(pid, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) in (0, -signal.SIGKILL)


def let_it_run(has_begun, rng, longest):
    """Pick the instant of a signal. It counts from the victim's start, which can come long after the fork."""
    deadline = time.monotonic() + DEADLINE
    while not has_begun():
        assert time.monotonic() < deadline
        os.sched_yield()
    time.sleep(rng.uniform(0, longest))


def kill_while_it_repeats(step, rng):
    """Fork a process that repeats the step, and kill it at a random instant after the first."""

    def repeat():
        step()
        begun[0] = 1
        while True:
            step()

    with mmap.mmap(-1, 1) as begun, forked(repeat):
        let_it_run(lambda: begun[0], rng, 0.002)
