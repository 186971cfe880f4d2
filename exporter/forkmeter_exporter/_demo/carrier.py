"""An HTTP service, which the demo's shop asks about deliveries."""

import random
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from forkmeter_exporter._demo import script


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        time.sleep(random.uniform(0.02, 0.04) * (8 if script.SLOW_CARRIER.is_on else 1))
        with suppress(OSError):  # the shop may have been stopped meanwhile
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(b"tomorrow\n")


def server() -> ThreadingHTTPServer:
    return ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
