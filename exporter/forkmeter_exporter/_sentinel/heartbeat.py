"""Tell a Sentinel dashboard, again and again, that this collector is there to be polled."""

import json
import logging
import socket
import time
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from typing import NoReturn
from urllib.parse import urlencode

from forkmeter_exporter._address import Address
from forkmeter_exporter._sentinel.api import SENTINEL_VERSION
from forkmeter_exporter._text import printable

_EVERY = 10

_logger = logging.getLogger("forkmeter.heartbeat")


def _beat(dashboard: Address, app: str, own: Address) -> str | None:
    """What went wrong, if anything."""
    try:
        with closing(HTTPConnection(*dashboard, timeout=3)) as connection:
            connection.connect()
            form = {
                "app": app,
                "app_type": 0,
                "hostname": socket.gethostname(),
                "ip": connection.sock.getsockname()[0] if own.host in ("0.0.0.0", "::") else own.host,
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
