"""Whatever a user can get wrong ends in one line, never a traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from forkmeter_exporter._run.launch import LaunchError
from forkmeter_exporter._text import printable


def _message_and_status(error: Exception) -> tuple[str, int]:
    if isinstance(error, click.ClickException):
        return error.format_message().replace("\n\t", " "), error.exit_code
    if isinstance(error, LaunchError):
        return str(error), error.status

    from forkmeter_collector._apps import with_other_apps
    from forkmeter_collector._errors import AmbiguousAppError, MalformedRulesError, SegmentError
    from forkmeter_exporter._history.documents import HistoryError
    from forkmeter_exporter._history.query import QuestionError

    if isinstance(error, AmbiguousAppError):
        return f"{error}: add --app NAME. `forkmeter reset` removes one that is stale", 2
    if isinstance(error, QuestionError):
        return str(error), 2
    if isinstance(error, SegmentError):
        return with_other_apps(error), 1
    if isinstance(error, MalformedRulesError | HistoryError):
        return str(error), 1
    raise error


@contextmanager
def in_one_line() -> Iterator[None]:
    try:
        yield
    except click.Abort:
        sys.exit(130)
    except Exception as error:
        message, status = _message_and_status(error)
        click.echo(f"forkmeter: {printable(message)}", err=True)
        sys.exit(status)
