"""`forkmeter collect`."""

import logging
import socket
import threading

import click

from forkmeter_collector._snapshot import Apps
from forkmeter_exporter import _server, _systemd
from forkmeter_exporter._access import Access
from forkmeter_exporter._cli import options
from forkmeter_exporter._traffic import TrafficLog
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
@click.option(
    "--traffic-interval",
    type=options.SECONDS,
    default=60,
    envvar="FORKMETER_TRAFFIC_INTERVAL",
    show_default=True,
    help="How often to log calls and bytes by request code; 0 for never.",
)
def collect(
    names: tuple[str, ...], listen: _server.Address, read_token: str | None, traffic_interval: float
) -> None:
    """Serve /metrics and Sentinel's commands."""
    listeners = _systemd.inherited_sockets() or [options.listen_on(listen)]
    if any(listener.family == socket.AF_UNIX for listener in listeners):
        raise click.ClickException("systemd passed a Unix socket; give ListenStream= an address and a port")
    apps = Apps(names)
    if traffic_interval:
        threading.Thread(target=TrafficLog(apps).run, args=[traffic_interval], daemon=True).start()
    server = _server.Server(Web(apps, Access(read_token)), listeners)
    for listener in listeners:
        _logger.info("serving %s on http://%s", ", ".join(names) or "every app", _server.address_of(listener))
    server.run()
