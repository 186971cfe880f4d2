"""The process that keeps a collector running for as long as the app does.

    whoever started it ─▶ forkmeter run, which becomes the app
    init ─▶ the keeper ─▶ the collector

The keeper is an orphan in a session of its own. So the app has no child that it did not make, and its terminal and
process group signal neither of the two. Where the app is itself init, it adopts the keeper, and sees no collector end.
The keeper holds the port, so scrapes wait while it starts another collector.
"""

import logging
import os
import signal
import socket
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, NoReturn

from forkmeter_exporter._run.launch import LaunchError
from forkmeter_exporter._run.lifetime import Lifetime, is_readable, spare_pipe

_LOOK_SECONDS = 0.1
_STOP_SECONDS = 10  # for a collector to finish its history
_LONGEST_PAUSE = 60  # between collectors that keep failing
# An init system may send these to every process of a service. Only SIGTERM is meant for the collector too.
_THE_APPS_SIGNALS = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGTTIN", "SIGTTOU")
_SYSTEMD_VARIABLES = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID", "LISTEN_PID", "LISTEN_FDS")

_logger = logging.getLogger("forkmeter.collector")


class Handover(NamedTuple):
    """What a collector gets from its keeper."""

    listener: socket.socket
    say_ready: Callable[[], None]


Collect = Callable[[Handover], object]


def start(collect: Collect, listener: socket.socket) -> None:
    """Return once a collector is ready. Call it in the process that will become the app, with no other thread."""
    try:
        lifetime = Lifetime()
        answer, ready = spare_pipe()
        child = _fork(lambda: _orphan(lambda: _Keeper(collect, listener, lifetime, ready).run()))
    except OSError as error:
        raise LaunchError(f"cannot start the collector: {error.strerror or error}") from None
    os.close(ready)
    with suppress(ChildProcessError):  # SIGCHLD may be ignored
        os.waitpid(child, 0)
    if not os.read(answer, 1):
        raise LaunchError("the collector did not start, so the command was not run")


def _fork(job: Callable[[], object]) -> int:
    if pid := os.fork():
        return pid
    try:
        job()
    except (SystemExit, KeyboardInterrupt):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)  # never another status: gunicorn, as init, halts if any child ends with 3 or 4


def _orphan(job: Callable[[], object]) -> None:
    os.setsid()
    _fork(job)


def _close_all_but(*kept: int) -> None:
    """The app's sockets, locks and pipes must close when the app closes them."""
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd not in kept:
            with suppress(OSError):
                os.close(fd)
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(fd)


class _Keeper:
    def __init__(self, collect: Collect, listener: socket.socket, lifetime: Lifetime, ready: int) -> None:
        self._collect, self._listener, self._lifetime = collect, listener, lifetime
        self._ready: int | None = ready
        self._is_stopped = False
        _close_all_but(2, listener.fileno(), lifetime.fd, ready)
        for name in _THE_APPS_SIGNALS:
            signal.signal(getattr(signal, name), signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_is_stopped", True))
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        for variable in _SYSTEMD_VARIABLES:
            os.environ.pop(variable, None)

    def run(self) -> None:
        pause = _LOOK_SECONDS
        while True:
            began = time.monotonic()
            status = self._keep_one()
            if status is None:
                return
            pause = _LOOK_SECONDS if time.monotonic() - began > _LONGEST_PAUSE else pause
            _logger.error("the collector %s; starting another", _ending(status))
            if self._ends_within(pause):
                return
            pause = min(4 * pause, _LONGEST_PAUSE)

    def _ends_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not (self._is_stopped or self._lifetime.is_over()):
            if time.monotonic() >= deadline:
                return False
            time.sleep(_LOOK_SECONDS)
        return True

    def _keep_one(self) -> int | None:
        """Run one collector. Returns its status if another is wanted."""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                pid = _fork(lambda: self._be_the_collector(ours, theirs))
            # It sends a byte when it is ready, and its end of the pair closes when it ends.
            while not self._ends_within(0):
                if not is_readable(ours.fileno(), _LOOK_SECONDS):
                    continue
                if not ours.recv(1):
                    status = os.waitpid(pid, 0)[1]
                    return status if self._ready is None and not self._ends_within(0) else None
                if self._ready is not None:
                    with suppress(BrokenPipeError), open(self._ready, "wb", buffering=0) as ready:
                        ready.write(b"1")
                    self._ready = None
            self._listener.close()
            os.kill(pid, signal.SIGTERM)
            os.kill(pid, signal.SIGCONT)
            while is_readable(ours.fileno(), _STOP_SECONDS) and ours.recv(1):
                pass
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        return None

    def _be_the_collector(self, keepers: socket.socket, own: socket.socket) -> None:
        signal.signal(signal.SIGTERM, _interrupt_once)
        keepers.close()
        _close_all_but(2, self._listener.fileno(), own.fileno())
        threading.Thread(target=_end_with_the_keeper, args=(own,), daemon=True).start()
        self._collect(Handover(self._listener, lambda: own.sendall(b"1")))


def _interrupt_once(*_: object) -> NoReturn:
    """systemd and the keeper may both send SIGTERM, and the second must not cut the stopping short."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt


def _end_with_the_keeper(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.recv(1)
    os.kill(os.getpid(), signal.SIGTERM)


def _ending(status: int) -> str:
    return f"was killed by signal {os.WTERMSIG(status)}" if os.WIFSIGNALED(status) else "has ended"
