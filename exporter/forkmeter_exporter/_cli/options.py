"""Options that several commands share."""

import os
import socket
from collections.abc import Callable

import click

from forkmeter import _settings
from forkmeter_collector._snapshot import Apps
from forkmeter_exporter import _server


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


APP_NAME = Parsed("name", _settings.check_app)

app = click.option(
    "--app",
    type=APP_NAME,
    envvar="FORKMETER_APP",
    callback=lambda context, parameter, name: name or Apps().choose(None),
    help="The app. By default $FORKMETER_APP, or the only one there is.",
)

listen = click.option(
    "--listen",
    type=Parsed("host:port", _server.Address.parse),
    default=_server.DEFAULT_LISTEN,
    envvar="FORKMETER_LISTEN",
    show_default=True,
    help="Where the collector listens. Port 0 takes any free one.",
)


def listen_on(address: _server.Address) -> socket.socket:
    try:
        return _server.listen(address)
    except (OSError, UnicodeError) as error:
        known = isinstance(error, OSError) and not isinstance(error, socket.gaierror) and error.errno
        cause = os.strerror(known) if known else "no such host"
        raise click.ClickException(
            f"cannot listen on {address}: {cause}; choose another with --listen"
        ) from None
