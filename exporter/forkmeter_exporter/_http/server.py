"""The collector's own HTTP server: where it listens, and how much it puts up with."""

import logging
import socket
import time
from contextlib import suppress
from typing import Any

from waitress import wasyncore
from waitress.channel import HTTPChannel
from waitress.server import create_server

from forkmeter_exporter._http import systemd
from forkmeter_exporter._http.web import LARGEST_BODY, ConsumerWeb, Web

MOST_CONNECTIONS = 500
LARGEST_HEADERS = 64 * 1024
REQUEST_SECONDS = 10  # from a request's first byte to its last
EXCHANGE_SECONDS = 60  # from a request's first byte to the answer's last
IDLE_SECONDS = 120


class _Channel(HTTPChannel):
    """A connection that knows when its present exchange began."""

    busy_since: float | None = None

    def received(self, data: bytes) -> bool:
        if self.busy_since is None or self.is_idle:
            self.busy_since = time.monotonic()
        return super().received(data)

    @property
    def is_answering(self) -> bool:
        return bool(self.requests or self.total_outbufs_len)

    @property
    def is_idle(self) -> bool:
        return self.request is None and not self.is_answering

    def is_overdue(self, now: float) -> bool:
        """Waitress's own time-out is for silence, which a client that trickles bytes never reaches."""
        if self.busy_since is None or self.is_idle:
            return False
        return now - self.busy_since > (EXCHANGE_SECONDS if self.is_answering else REQUEST_SECONDS)


class _Heartbeat:
    """A task for the request threads, so that the watchdog fires if they are all stuck."""

    def service(self) -> None:
        systemd.notify("WATCHDOG=1")

    def cancel(self) -> None:
        pass


def idle() -> None:
    """For a service that listens nowhere: wait until interrupted."""
    systemd.notify("READY=1")
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(systemd.watchdog_seconds() or 3600)
            systemd.notify("WATCHDOG=1")


class Server:
    def __init__(self, web: Web | ConsumerWeb, listeners: list[socket.socket]) -> None:
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        self._sockets: dict[int, Any] = {}
        self._waitress: Any = create_server(
            web,
            map=self._sockets,
            sockets=listeners,
            ident="forkmeter",
            # It counts its own sockets, and must still accept the connection that displaces an idle one.
            connection_limit=MOST_CONNECTIONS + 4 * len(listeners),
            channel_timeout=IDLE_SECONDS,
            cleanup_interval=5,
            max_request_header_size=LARGEST_HEADERS,
            max_request_body_size=LARGEST_BODY,
            log_socket_errors=False,
        )
        for listener in self._sockets.values():
            listener.channel_class = _Channel

    def run(self) -> None:
        """Serve until interrupted."""
        period, beat_at = systemd.watchdog_seconds(), 0.0
        try:
            systemd.notify("READY=1")
            while True:
                wasyncore.poll2(min(period or 1, 1), self._sockets)
                now = time.monotonic()
                self._drop_loiterers(now)
                if period and now >= beat_at:
                    self._waitress.task_dispatcher.add_task(_Heartbeat())
                    beat_at = now + period
        except KeyboardInterrupt:
            systemd.notify("STOPPING=1")
            self._waitress.task_dispatcher.shutdown(timeout=2)

    def _drop_loiterers(self, now: float) -> None:
        channels = [channel for channel in self._sockets.values() if isinstance(channel, _Channel)]
        dropped = {channel for channel in channels if channel.is_overdue(now)}
        if (excess := len(channels) - MOST_CONNECTIONS) > 0:
            waiting = (channel for channel in channels if not channel.is_answering)
            dropped.update(sorted(waiting, key=lambda channel: channel.last_activity)[:excess])
        for channel in dropped:
            channel.handle_close()
