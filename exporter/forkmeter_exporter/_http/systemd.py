"""systemd's side of the collector: sockets passed in, readiness and the watchdog."""

import os
import socket
from contextlib import suppress

_FIRST_FD = 3


def inherited_sockets() -> list[socket.socket]:
    if os.environ.get("LISTEN_PID") != str(os.getpid()):
        return []
    return [socket.socket(fileno=_FIRST_FD + index) for index in range(int(os.environ.get("LISTEN_FDS", 0)))]


def notify(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(state.encode(), socket.MSG_DONTWAIT, address.replace("@", "\0", address[0] == "@"))


def watchdog_seconds() -> float | None:
    """How often to say that all is well, if systemd wants to hear it."""
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    return int(microseconds) / 3e6 if microseconds.isdigit() else None
