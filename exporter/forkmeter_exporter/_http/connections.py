"""Waitress, one turn at a time and with its connections in view.

Its public API runs for ever, drops only connections that are silent, and stops accepting when it is full.
It has no hook for a deadline or a watchdog. So this module, and no other, reaches inside it, and
`test_connections.py` fails if what it finds there has moved.
"""

import socket
import time
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from waitress import wasyncore
from waitress.channel import HTTPChannel
from waitress.server import create_server
from waitress.task import ThreadedTaskDispatcher


class Connection(HTTPChannel):
    _began = 0.0

    def received(self, data: bytes) -> bool:
        if self._is_idle:
            self._began = time.monotonic()
        return super().received(data)

    def write_soon(self, data: Any) -> int:
        """Waitress would copy everything into a buffer first, and from a megabyte on into a file."""
        sent = 0
        with self.outbuf_lock, suppress(OSError):  # it meets the same error, and knows what to do
            if isinstance(data, bytes) and self.connected and not self.total_outbufs_len:
                sent = self.socket.send(data)  # type: ignore[union-attr]
                self.last_activity = time.time()
        return sent + super().write_soon(data[sent:] if sent else data)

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
    def __init__(self, app: Any, listeners: list[socket.socket], urgent_path: str, **settings: Any) -> None:
        """Requests for `urgent_path` have a thread of their own, so that they wait behind no others."""
        self._sockets: dict[int, Any] = {}
        server: Any = create_server(app, map=self._sockets, sockets=listeners, **settings)
        self._threads, self._urgent, self._urgent_path = (
            server.task_dispatcher,
            ThreadedTaskDispatcher(),
            urgent_path,
        )
        self._urgent.set_thread_count(1)
        for listener in self._sockets.values():
            listener.channel_class, listener.add_task = Connection, self._dispatch

    def _dispatch(self, connection: Any) -> None:
        is_urgent = getattr(connection.requests[0], "path", "").rstrip("/") == self._urgent_path
        (self._urgent if is_urgent else self._threads).add_task(connection)

    def turn(self, seconds: float) -> list[Connection]:
        """Wait at most that long for something to do, and do it. Returns the open connections."""
        wasyncore.poll2(seconds, self._sockets)
        return [each for each in self._sockets.values() if isinstance(each, Connection)]

    def in_a_request_thread(self, job: Callable[[], object]) -> None:
        self._threads.add_task(SimpleNamespace(service=job, cancel=lambda: None))

    def stop(self, seconds: int) -> None:
        """Give the requests in hand that long to finish."""
        for threads in self._threads, self._urgent:
            threads.shutdown(timeout=seconds)
