"""The `forkmeter` command.

segment  tree, workers, traffic and reset
options  what several commands share
values   what options take
errors   what a user is told when a command fails

Each other module is the command of its name.
"""

import signal
import sys
from collections.abc import Iterator, Mapping
from importlib import import_module

import click

from forkmeter_exporter._cli import errors

_MODULES = {
    **{
        name: name
        for name in (
            "breakdown",
            "collect",
            "config",
            "demo",
            "doctor",
            "files",
            "history",
            "quota",
            "rules",
            "run",
            "top",
        )
    },
    **dict.fromkeys(("reset", "traffic", "tree", "workers"), "segment"),
}


class _Commands(Mapping[str, click.Command]):
    """Imports only the command that is asked for, since an app waits for `run` to start it."""

    def __getitem__(self, name: str) -> click.Command:
        command: click.Command = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        return command

    def __iter__(self) -> Iterator[str]:
        return iter(_MODULES)

    def __len__(self) -> int:
        return len(_MODULES)


@click.group(
    commands=_Commands(),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    invoke_without_command=True,
)
@click.version_option(package_name="forkmeter")
@click.pass_context
def forkmeter(context: click.Context) -> None:
    """Metrics for pre-fork Python servers, read from the workers' shared memory."""
    if context.invoked_subcommand is None:
        click.echo(context.get_help())
    elif context.invoked_subcommand != "run":  # which leaves the process as it finds it
        import logging

        logging.basicConfig(level=logging.INFO, format="%(message)s")
        signal.signal(signal.SIGTERM, signal.default_int_handler)


def main() -> None:
    with errors.in_one_line():
        sys.exit(forkmeter.main(prog_name="forkmeter", standalone_mode=False))
