"""The commands that work on one app's segment directly, with no collector."""

import json

import click

from forkmeter import _segments
from forkmeter_collector._nodes import call_tree
from forkmeter_collector._snapshot import take_snapshot
from forkmeter_collector._traffic import traffic_by_code
from forkmeter_exporter._cli import options
from forkmeter_exporter._text import tree_text
from forkmeter_exporter._traffic import traffic_json, traffic_table


@click.command()
@options.app
@click.option("--id", "entrance", metavar="NAME", help="Show only this entrance.")
def tree(app: str, entrance: str | None) -> None:
    """Print the call tree."""
    text = tree_text(call_tree(take_snapshot(app, windows=True)), entrance)
    click.echo(text.replace("\r\n\r\n", "\n").replace("\r", ""), nl=False)


@click.command()
@options.app
def reset(app: str) -> None:
    """Start an app's figures again from zero.

    Running workers make a new segment with their next call. Prometheus sees a counter reset.
    """
    _segments.remove(app)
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
