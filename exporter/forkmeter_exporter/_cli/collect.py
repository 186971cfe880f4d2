"""`forkmeter collect`."""

import logging
import socket

import click

from forkmeter_collector._snapshot import Apps
from forkmeter_exporter import _server, _systemd
from forkmeter_exporter._access import Access
from forkmeter_exporter._cli import options
from forkmeter_exporter._web import Web

_logger = logging.getLogger("forkmeter.collector")


@click.command()
@click.option(
    "--app",
    "names",
    type=options.APP_NAME,
    multiple=True,
    envvar="FORKMETER_APP",
    help="Serve only this app; repeat for several. By default, every app that can be read.",
)
@options.listen
@options.token("read", "Require this bearer token on every path but /healthz.")
def collect(names: tuple[str, ...], listen: _server.Address, read_token: str | None) -> None:
    """Serve /metrics and Sentinel's commands."""
    listeners = _systemd.inherited_sockets() or [options.listen_on(listen)]
    if any(listener.family == socket.AF_UNIX for listener in listeners):
        raise click.ClickException("systemd passed a Unix socket; give ListenStream= an address and a port")
    server = _server.Server(Web(Apps(names), Access(read_token)), listeners)
    for listener in listeners:
        _logger.info("serving %s on http://%s", ", ".join(names) or "every app", _server.address_of(listener))
    server.run()
