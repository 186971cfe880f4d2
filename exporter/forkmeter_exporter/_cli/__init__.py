"""The `forkmeter` command. Whatever a user can get wrong ends in one line, never a traceback.

segment  tree, workers, traffic and reset
options  what several commands share

Each other module is the command of its name.
"""

import logging
import signal
import sys

import click

from forkmeter_collector._apps import with_other_apps
from forkmeter_collector._errors import AmbiguousAppError, MalformedRulesError, SegmentError
from forkmeter_exporter._cli import collect, config, demo, doctor, files, history, rules, segment, top
from forkmeter_exporter._history.documents import HistoryError
from forkmeter_exporter._history.query import QuestionError
from forkmeter_exporter._text import printable


@click.group(
    commands=[
        collect.collect,
        config.config,
        segment.traffic,
        demo.demo,
        doctor.doctor,
        history.history,
        rules.rules,
        segment.tree,
        segment.reset,
        segment.workers,
        top.top,
        files.files,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    invoke_without_command=True,
)
@click.version_option(package_name="forkmeter")
@click.pass_context
def forkmeter(context: click.Context) -> None:
    """Metrics for pre-fork Python servers, read from the workers' shared memory."""
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(forkmeter.main(prog_name="forkmeter", standalone_mode=False))
    except click.Abort:
        sys.exit(130)
    except click.ClickException as error:
        message, status = error.format_message().replace("\n\t", " "), error.exit_code
    except AmbiguousAppError as error:
        message, status = f"{error}: add --app NAME. `forkmeter reset` removes one that is stale", 2
    except QuestionError as error:
        message, status = str(error), 2
    except SegmentError as error:
        message, status = with_other_apps(error), 1
    except (MalformedRulesError, HistoryError) as error:
        message, status = str(error), 1
    click.echo(f"forkmeter: {printable(message)}", err=True)
    sys.exit(status)
