"""Options that several commands share."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TextIO, TypeVar

import click

from forkmeter import _switch
from forkmeter_collector._apps import Apps, check_app
from forkmeter_exporter._address import DEFAULT_LISTEN
from forkmeter_exporter._cli.values import ADDRESS, Parsed
from forkmeter_exporter._http.access import check_token

_Command = TypeVar("_Command", bound=Callable[..., object])


def seconds(least: float = 0, most: float = 10**6) -> Parsed:
    def parse(text: str) -> float:
        with suppress(ValueError):
            if least <= float(text) <= most:
                return float(text)
        raise ValueError(f"{text!r:.80} is not a valid number of seconds, from {least} to {most}")

    return Parsed("seconds", parse)


def need_linux() -> None:
    if not _switch.HAS_CORE:
        command = click.get_current_context().command_path
        raise click.ClickException(
            f"`{command}` runs only on Linux, where forkmeter has its shared memory, and this is {sys.platform}"
        )


def need_segments() -> None:
    need_linux()
    if not _switch.ENABLED:
        command = click.get_current_context().command_path
        raise click.ClickException(
            f"`{command}` needs shared memory, but forkmeter is switched off, because {_switch.WHY_OFF}"
        )


def _chosen_app(context: click.Context, parameter: click.Parameter, name: str | None) -> str:
    need_segments()
    return name or Apps().choose(None)


APP_NAME = Parsed("name", check_app)

app = click.option(
    "--app",
    type=APP_NAME,
    envvar="FORKMETER_APP",
    callback=_chosen_app,
    help="The app. By default $FORKMETER_APP, or the only one there is.",
)

listen = click.option(
    "--listen",
    type=ADDRESS,
    default=DEFAULT_LISTEN,
    envvar="FORKMETER_LISTEN",
    show_default=True,
    help="Where the collector listens. A new one takes any free port for port 0.",
)

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def apps(help: str) -> Callable[[_Command], _Command]:
    return click.option("--app", "names", type=APP_NAME, multiple=True, envvar="FORKMETER_APP", help=help)


def token(purpose: str, help: str) -> Callable[[_Command], _Command]:
    """A secret comes from a file or the environment, since any user can see a command line."""
    variable = f"FORKMETER_{purpose.upper()}_TOKEN"

    def read(context: click.Context, parameter: click.Parameter, file: TextIO | None) -> str | None:
        try:
            text = file.read(4096) if file else os.environ.get(variable)
            return None if text is None else check_token(text)
        except ValueError as error:
            cause = "it is not UTF-8 text" if isinstance(error, UnicodeError) else error
            raise click.ClickException(f"{file.name if file else variable}: {cause}") from None

    return click.option(
        f"--{purpose}-token-file",
        f"{purpose}_token",
        type=click.File(encoding="utf-8-sig"),
        callback=read,
        help=f"{help} Or put the token itself in ${variable}.",
    )
