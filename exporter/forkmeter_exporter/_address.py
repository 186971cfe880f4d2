"""A host and a port, as an operator writes them."""

import socket
from typing import NamedTuple
from urllib.parse import urlsplit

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


def listening_socket(address: Address) -> socket.socket:
    family, *_, resolved = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
    return socket.create_server(resolved, family=family, dualstack_ipv6=address.host == "::")


def address_of(listener: socket.socket) -> Address:
    return Address(*listener.getsockname()[:2])
