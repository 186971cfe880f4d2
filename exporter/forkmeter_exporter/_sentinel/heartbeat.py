"""Tell a Sentinel dashboard, again and again, that this collector is there to be polled."""

import json
import logging
import socket
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from ipaddress import ip_address
from typing import NoReturn
from urllib.parse import urlencode

from forkmeter_exporter._address import Address, listening_socket
from forkmeter_exporter._sentinel.api import SENTINEL_VERSION
from forkmeter_exporter._text import printable

_EVERY = 10
_ANYWHERE = ("0.0.0.0", "::")
# A dashboard is a Sentinel app itself, and takes the first free port of these for its own commands.
_SENTINELS_PORTS = range(8719, 8740)

_logger = logging.getLogger("forkmeter.heartbeat")


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def side_door(dashboard: Address, own: Address) -> socket.socket | None:
    """Another port to tell the dashboard, where it would otherwise be told loopback and its own port.

    A dashboard in a container would find itself there, and show and edit its own rules under the app's name.
    """
    host = "127.0.0.1" if own.host in _ANYWHERE and _is_loopback(dashboard.host) else own.host
    for port in _SENTINELS_PORTS[1:] if own.port == _SENTINELS_PORTS[0] and _is_loopback(host) else ():
        with suppress(OSError):
            return listening_socket(Address(host, port))
    return None


def _beat(dashboard: Address, app: str, own: Address) -> str | None:
    """What went wrong, if anything."""
    try:
        with closing(HTTPConnection(*dashboard, timeout=3)) as connection:
            connection.connect()
            here, there = connection.sock.getsockname()[0], connection.sock.getpeername()[0]
            if _is_loopback(own.host) and not _is_loopback(there) and here != there:
                return f"none is sent, since another host cannot reach {own}; give --listen {Address(here, own.port)}"
            form = {
                "app": app,
                "app_type": 0,
                "hostname": socket.gethostname(),
                "ip": here if own.host in _ANYWHERE else own.host,
                "port": own.port,
                "v": SENTINEL_VERSION,
                "version": time.time_ns() // 1_000_000,
            }
            headers = {"Content-Type": "application/x-www-form-urlencoded"}
            connection.request("POST", "/registry/machine", urlencode(form), headers)
            response = connection.getresponse()
            if response.status != 200:
                return f"it answered {response.status}"
            answer = json.loads(response.read(65_536))
    except (OSError, HTTPException, ValueError, RecursionError) as error:
        return str(error)
    return None if isinstance(answer, dict) and answer.get("success") else f"it refused: {answer!s:.200}"


def keep_beating(dashboard: Address, app: str, own: Address) -> NoReturn:
    last = None
    while True:
        if (trouble := _beat(dashboard, app, own)) != last:
            _logger.warning("heartbeat to %s: %s", dashboard, printable(trouble or "accepted again"))
        last = trouble
        time.sleep(_EVERY)
