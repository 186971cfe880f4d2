"""The commands that work on one app's segment directly, with no collector."""

import json

import click

from forkmeter_collector import _control
from forkmeter_collector._nodes import call_tree
from forkmeter_collector._reader import take_snapshot
from forkmeter_collector._traffic import traffic_by_code
from forkmeter_exporter._cli import options
from forkmeter_exporter._reports.traffic import traffic_json, traffic_table
from forkmeter_exporter._reports.workers import workers_json, workers_table
from forkmeter_exporter._sentinel.commands import tree_json
from forkmeter_exporter._sentinel.text import tree_text


@click.command()
@options.app
@click.option("--id", "entrance", metavar="NAME", help="Show only the entrance of this context.")
@options.as_json
def tree(app: str, entrance: str | None, as_json: bool) -> None:
    """Print the call tree."""
    snapshot = take_snapshot(app, windows=True)
    root = call_tree(snapshot)
    if not (roots := root.entrances(entrance)):
        known = ", ".join(child.name for child in root.children[:20])
        raise click.ClickException(f"there is no entrance {entrance!r:.80}; there is {known}")
    if as_json:
        click.echo(json.dumps(tree_json(roots, snapshot)))
    else:
        click.echo(tree_text(roots).replace("\r\n\r\n", "\n").replace("\r", ""), nl=False)


@click.command()
@options.app
@options.as_json
def workers(app: str, as_json: bool) -> None:
    """Print what each worker is in the middle of, and for how long. It works while they all hang."""
    rows = workers_json(take_snapshot(app))
    click.echo(json.dumps(rows) if as_json else workers_table(rows), nl=as_json)


@click.command()
@options.app
def reset(app: str) -> None:
    """Start an app's figures again from zero.

    Running workers make a new segment with their next call. Prometheus sees a counter reset.
    """
    _control.reset(app)
    click.echo(f"reset {app}")


@click.command()
@options.app
@click.option(
    "--by", type=click.Choice(["code", "resource"]), default="code", help="Keep resources apart, too."
)
@options.as_json
def traffic(app: str, by: str, as_json: bool) -> None:
    """Rank request codes by their bytes, since the segment was made."""
    codes = traffic_by_code(take_snapshot(app), by_resource=by == "resource")
    click.echo(json.dumps(traffic_json(codes)) if as_json else traffic_table(codes), nl=as_json)
