"""Values that options take. Unlike options.py, this imports nothing of the collector."""

import errno
import os
import socket
import time
from collections.abc import Callable

import click

from forkmeter_exporter._address import Address, listening_socket


class Parsed(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    """A value that `parse` makes from text, or refuses with `ValueError`."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> object:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(str(error), param, ctx)


ADDRESS = Parsed("host:port", Address.parse)


def listen_on(address: Address, patience: float = 0) -> socket.socket:
    """Waits for up to `patience` seconds if the port is taken."""
    deadline = time.monotonic() + patience
    while True:
        try:
            return listening_socket(address)
        except (OSError, UnicodeError) as error:
            known = isinstance(error, OSError) and not isinstance(error, socket.gaierror) and error.errno
            if known != errno.EADDRINUSE or time.monotonic() >= deadline:
                cause = os.strerror(known) if known else "no such host"
                raise click.ClickException(
                    f"cannot listen on {address}: {cause}; choose another with --listen"
                ) from None
        time.sleep(0.05)
