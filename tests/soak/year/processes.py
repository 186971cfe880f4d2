"""The soak's child processes, and stopping or killing one at a chosen microsecond."""

import ctypes
import gc
import os
import select
import signal
import struct
import time
import traceback
from multiprocessing import Pipe

from tests.support.processes import DEADLINE

_libc, _librt = ctypes.CDLL(None), ctypes.CDLL("librt.so.1")
_PR_SET_PDEATHSIG = 1


class Process:
    """A fork that makes an object, and then calls the methods that it is asked to. It dies with its parent."""

    def __init__(self, make, *args):
        self._pipe, theirs = Pipe()
        self.pid = os.fork()
        if not self.pid:
            try:
                _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
                gc.freeze()
                served = make(*args)
                theirs.send((None, None))
                while True:
                    method, args = theirs.recv()
                    theirs.send((None, getattr(served, method)(*args)))
            except Exception:
                theirs.send((traceback.format_exc(), None))
            finally:
                os._exit(1)
        theirs.close()

    def ask(self, method, *args):
        self._pipe.send((method, args))
        return self

    def has_answered(self, seconds=0):
        return bool(select.select([self._pipe], [], [], seconds)[0])

    def answer(self):
        assert self.has_answered(DEADLINE), f"process {self.pid} hangs"
        try:
            failure, value = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise AssertionError(f"process {self.pid} crashed") from None
        assert not failure, failure
        return value

    def stops(self):
        """Wait until it has stopped, or else has an answer."""
        deadline = time.monotonic() + DEADLINE
        while not self.has_answered(0.0002):
            if os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WNOHANG):
                return True
            assert time.monotonic() < deadline, f"process {self.pid} hangs"
        return False

    def resume(self):
        os.kill(self.pid, signal.SIGCONT)

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        self._pipe.close()


class SignalTimer:
    """Has the kernel send a signal to this process. Another process would need a free core to aim as well."""

    def __init__(self, number):
        self._id = ctypes.c_void_p()
        event = struct.pack("Pi", 0, number).ljust(64, b"\0")
        assert _librt.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(self._id)) == 0

    def set(self, seconds):
        """Less than one; 0 cancels."""
        assert _librt.timer_settime(self._id, 0, struct.pack("4l", 0, 0, 0, int(seconds * 1e9)), None) == 0
