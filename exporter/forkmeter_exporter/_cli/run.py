"""`forkmeter run`. The app waits for all that this module imports, so the collector's code comes only on need."""

import os
from typing import TYPE_CHECKING

import click

from forkmeter import _switch
from forkmeter._segment.settings import check_app
from forkmeter_exporter._address import Address
from forkmeter_exporter._cli import values
from forkmeter_exporter._run import launch

if TYPE_CHECKING:
    from forkmeter_exporter._run.keeper import Handover

_PORT_SECONDS = 3  # in which the collector of an app that was just killed gives up its port


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--app",
    type=values.Parsed("name", check_app),
    envvar="FORKMETER_APP",
    help="The name to record under. By default $FORKMETER_APP, or `default`.",
)
@click.option(
    "--listen",
    type=values.ADDRESS,
    help="Run a collector here for as long as the command runs. It takes the variables of `collect`.",
)
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND...")
def run(app: str | None, listen: Address | None, command: tuple[str, ...]) -> None:
    """Run a server or any Python program as it is, and meter it."""
    if not command:
        raise click.UsageError("give a command to run, as in: forkmeter run -- gunicorn shop:app")
    environment = launch.metered_environment(app) if _switch.ENABLED else launch.plain_environment()
    if listen and _switch.ENABLED:
        _start_a_collector(app, listen)
    launch.become(command, environment)


def _start_a_collector(app: str | None, listen: Address) -> None:
    import logging

    from forkmeter_exporter._cli import errors
    from forkmeter_exporter._run import keeper

    def collect(handover: "Handover") -> None:
        from forkmeter_exporter._cli.collect import collect

        os.environ.setdefault("FORKMETER_TRAFFIC_INTERVAL", "0")  # the log is the app's
        arguments = [f"--listen={listen}", *([f"--app={app}"] if app else [])]
        with errors.in_one_line():
            collect.main(arguments, standalone_mode=False, obj=handover)

    logging.basicConfig(level=logging.INFO, format="forkmeter: %(message)s", force=True)
    keeper.start(collect, values.listen_on(listen, _PORT_SECONDS))
