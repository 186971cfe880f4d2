"""`forkmeter top`."""

import json
import sys
import time

import click

from forkmeter_collector._reader import take_snapshot
from forkmeter_exporter._cli import options
from forkmeter_exporter._top.views import VIEWS, in_order, plain_frame, summary


@click.command()
@options.app
@click.option("--view", "name", type=click.Choice(list(VIEWS)), default="resources", show_default=True)
@click.option("--sort", metavar="COLUMN", help="A column's heading, such as p99.")
@click.option(
    "--interval",
    type=options.seconds(0.1, 3600),
    default="1",
    show_default=True,
    help="The time between frames, and the time that one frame covers.",
)
@click.option("--once", is_flag=True, help="Print one plain frame, as when the output is not a terminal.")
@options.as_json
def top(app: str, name: str, sort: str | None, interval: float, once: bool, as_json: bool) -> None:
    """Watch resources, the call tree, origins, request codes and workers. It needs no collector."""
    view = VIEWS[name]
    sortable = view.columns if view.sort else ()
    column = next((each for each in sortable if (sort or view.sort) in (each.heading, each.key)), None)
    if sort and not column:
        headings = ", ".join(each.heading for each in sortable)
        raise click.UsageError(
            f"--sort must be one of {headings}" if headings else "the tree keeps its own order"
        )
    before = take_snapshot(app)
    if once or as_json or not (sys.stdout.isatty() and sys.stdin.isatty()):
        time.sleep(interval)
        after = take_snapshot(app, windows=True)
        rows = in_order(view.rows(before, after), column)
        click.echo(
            json.dumps(rows) if as_json else f"{summary(before, after)}\n{plain_frame(view, rows)}",
            nl=as_json,
        )
        return
    import curses

    from forkmeter_exporter._top.screen import Screen

    try:
        curses.wrapper(Screen(app, name, column, interval).run)
    except curses.error as error:
        raise click.ClickException(
            f"cannot draw on this terminal ({error}); check $TERM, or use --once"
        ) from None
