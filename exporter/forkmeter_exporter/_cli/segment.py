"""The commands that work on one app's segment directly, with no collector."""

import json

import click

from forkmeter_collector import _control
from forkmeter_collector._nodes import call_tree
from forkmeter_collector._reader import take_snapshot
from forkmeter_collector._traffic import traffic_by_code
from forkmeter_exporter._cli import options
from forkmeter_exporter._reports.stacks import TOO_LONG_SECONDS, StackError, add_stacks, stacks_text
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
@click.option(
    "--stacks", is_flag=True, help="Add the Python stacks of workers whose calls have run too long."
)
@click.option(
    "--older-than",
    type=options.seconds(),
    help=f"What is too long, for --stacks.  [default: {TOO_LONG_SECONDS:g}]",
)
@options.as_json
def workers(app: str, stacks: bool, older_than: float | None, as_json: bool) -> None:
    """Print what each worker is in the middle of, and for how long. It works while they all hang."""
    if older_than is not None and not stacks:
        raise click.UsageError("--older-than needs --stacks")
    older_than = TOO_LONG_SECONDS if older_than is None else older_than
    rows = workers_json(snapshot := take_snapshot(app))
    text = workers_table(rows)
    if stacks:
        try:
            add_stacks(rows, snapshot, older_than)
        except StackError as error:
            raise click.ClickException(str(error)) from None
        text += stacks_text(rows, older_than)
    click.echo(json.dumps(rows) if as_json else text, nl=as_json)
    if any("stacks_error" in row for row in rows):
        raise SystemExit(1)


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
    """Rank request codes by all their bytes so far, but for retired series."""
    codes = traffic_by_code(take_snapshot(app), by_resource=by == "resource")
    click.echo(json.dumps(traffic_json(codes)) if as_json else traffic_table(codes), nl=as_json)
