"""`forkmeter collect`."""

import logging

import click

from forkmeter_collector._snapshot import Apps
from forkmeter_exporter import _server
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
def collect(names: tuple[str, ...], listen: _server.Address) -> None:
    """Serve /metrics and Sentinel's commands."""
    listener = options.listen_on(listen)
    server = _server.make_server(Web(Apps(names)), [listener])
    _logger.info("serving %s on http://%s", ", ".join(names) or "every app", _server.address_of(listener))
    server.run()
