"""`forkmeter top`."""

import json
import sys
import time

import click

from forkmeter_collector._recent.figures import Place
from forkmeter_exporter._cli import options
from forkmeter_exporter._top.head import head_lines
from forkmeter_exporter._top.views import VIEWS, plain_frame, rows_of
from forkmeter_exporter._top.window import Watch


@click.command()
@options.app
@click.option("--view", "name", type=click.Choice(list(VIEWS)), help="By default resources.")
@click.option("--endpoint", metavar="NAME", help="Start with the breakdown, of this endpoint only.")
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
def top(
    app: str,
    name: str | None,
    endpoint: str | None,
    sort: str | None,
    interval: float,
    once: bool,
    as_json: bool,
) -> None:
    """Watch resources, the call tree, origins, codes, workers and the breakdown. It needs no collector."""
    name = name or ("resources" if endpoint is None else "breakdown")
    view = VIEWS[name]
    sortable = view.columns if view.sort else ()
    column = next((each for each in sortable if (sort or view.sort) in (each.heading, each.key)), None)
    if sort and not column:
        headings = ", ".join(each.heading for each in sortable)
        raise click.UsageError(
            f"--sort must be one of {headings}" if headings else f"the {name} keeps its own order"
        )
    watch = Watch(app)
    places = watch.read().places
    if endpoint is not None and Place(endpoint, True) not in places:
        raise click.ClickException(
            f"{app} has had no request of {endpoint!r:.80}; `forkmeter breakdown` lists them"
        )
    if once or as_json or not (sys.stdout.isatty() and sys.stdin.isatty()):
        time.sleep(interval)
        window = watch.read()
        rows = rows_of(view, window, column, endpoint)
        if as_json:
            click.echo(json.dumps(rows))
        else:
            click.echo(f"{'; '.join(head_lines(window))}\n{plain_frame(view, rows)}", nl=False)
        return
    import curses

    from forkmeter_exporter._top.screen import Screen

    try:
        curses.wrapper(Screen(watch, name, column, endpoint, interval).run)
    except curses.error as error:
        raise click.ClickException(
            f"cannot draw on this terminal ({error}); check $TERM, or use --once"
        ) from None
