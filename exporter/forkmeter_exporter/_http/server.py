"""The collector's own HTTP server: where it listens, and how much it puts up with."""

import logging
import socket
import time
from contextlib import suppress

from forkmeter_exporter._http import systemd
from forkmeter_exporter._http.connections import Connection, Loop
from forkmeter_exporter._http.web import LARGEST_BODY, ConsumerWeb, Web

MOST_CONNECTIONS = 500
LARGEST_HEADERS = 64 * 1024
REQUEST_SECONDS = 10  # from a request's first byte to its last
EXCHANGE_SECONDS = 60  # from a request's first byte to the answer's last
IDLE_SECONDS = 120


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
        self._loop = Loop(
            web,
            listeners,
            "/healthz",
            ident="forkmeter",
            # It counts its own sockets, and must still accept the connection that displaces an idle one.
            connection_limit=MOST_CONNECTIONS + 4 * len(listeners),
            channel_timeout=IDLE_SECONDS,
            cleanup_interval=5,
            max_request_header_size=LARGEST_HEADERS,
            max_request_body_size=LARGEST_BODY,
            log_socket_errors=False,
        )

    def run(self) -> None:
        """Serve until interrupted."""
        period, beat_at = systemd.watchdog_seconds(), 0.0
        try:
            systemd.notify("READY=1")
            while True:
                _drop_loiterers(self._loop.turn(min(period or 1, 1)))
                if period and (now := time.monotonic()) >= beat_at:
                    # From there, so that the watchdog fires if the request threads are all stuck.
                    self._loop.in_a_request_thread(lambda: systemd.notify("WATCHDOG=1"))
                    beat_at = now + period
        except KeyboardInterrupt:
            systemd.notify("STOPPING=1")
            self._loop.stop(2)


def _drop_loiterers(connections: list[Connection]) -> None:
    """Waitress's own time-out is for silence, which a client that trickles bytes never reaches."""
    dropped = {
        each
        for each in connections
        if each.busy_seconds > (EXCHANGE_SECONDS if each.is_answering else REQUEST_SECONDS)
    }
    if (excess := len(connections) - MOST_CONNECTIONS) > 0:
        waiting = (each for each in connections if not each.is_answering)
        dropped.update(sorted(waiting, key=lambda each: -each.silent_seconds)[:excess])
    for each in dropped:
        each.drop()
