"""The collector's own HTTP server: where it listens, and how much it puts up with."""

import socket
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from waitress.server import create_server

from forkmeter_exporter._web import LARGEST_BODY, Web

DEFAULT_LISTEN = "127.0.0.1:8719"


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        try:
            parts = urlsplit(f"//{text}")
            if parts.port is not None and parts.netloc == text and "@" not in text:
                return cls(parts.hostname or "0.0.0.0", parts.port)
        except ValueError:
            pass
        raise ValueError(f"{text!r:.80} is not HOST:PORT, such as {DEFAULT_LISTEN} or [::1]:8719")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def listen(address: Address) -> socket.socket:
    family, *_, resolved = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
    return socket.create_server(resolved, family=family, dualstack_ipv6=address.host == "::")


def address_of(listener: socket.socket) -> Address:
    return Address(*listener.getsockname()[:2])


def make_server(web: Web, listeners: list[socket.socket]) -> Any:
    return create_server(
        web, sockets=listeners, ident="forkmeter", max_request_body_size=LARGEST_BODY, asyncore_use_poll=True
    )
