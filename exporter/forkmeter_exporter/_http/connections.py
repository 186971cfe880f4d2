"""Waitress, one turn at a time and with its connections in view.

Its public API runs for ever, drops only connections that are silent, and stops accepting when it is full.
It has no hook for a deadline or a watchdog. So this module, and no other, reaches inside it, and
`test_connections.py` fails if what it finds there has moved.
"""

import socket
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from waitress import wasyncore
from waitress.channel import HTTPChannel
from waitress.server import create_server


class Connection(HTTPChannel):
    _began = 0.0

    def received(self, data: bytes) -> bool:
        if self._is_idle:
            self._began = time.monotonic()
        return super().received(data)

    @property
    def _is_idle(self) -> bool:
        return self.request is None and not self.is_answering

    @property
    def is_answering(self) -> bool:
        return bool(self.requests or self.total_outbufs_len)

    @property
    def busy_seconds(self) -> float:
        """Since the first byte of the present exchange, or 0 between exchanges."""
        return 0 if self._is_idle else time.monotonic() - self._began

    @property
    def silent_seconds(self) -> float:
        return time.time() - self.last_activity

    def drop(self) -> None:
        self.handle_close()


class Loop:
    def __init__(self, app: Any, listeners: list[socket.socket], **settings: Any) -> None:
        self._sockets: dict[int, Any] = {}
        server: Any = create_server(app, map=self._sockets, sockets=listeners, **settings)
        self._threads = server.task_dispatcher
        for listener in self._sockets.values():
            listener.channel_class = Connection

    def turn(self, seconds: float) -> list[Connection]:
        """Wait at most that long for something to do, and do it. Returns the open connections."""
        wasyncore.poll2(seconds, self._sockets)
        return [each for each in self._sockets.values() if isinstance(each, Connection)]

    def in_a_request_thread(self, job: Callable[[], object]) -> None:
        self._threads.add_task(SimpleNamespace(service=job, cancel=lambda: None))

    def stop(self, seconds: int) -> None:
        """Give the requests in hand that long to finish."""
        self._threads.shutdown(timeout=seconds)
