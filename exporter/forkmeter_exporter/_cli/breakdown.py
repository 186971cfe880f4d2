"""`forkmeter breakdown`."""

import json
import time

import click

from forkmeter_collector._breakdown import since
from forkmeter_collector._reader import Reader
from forkmeter_exporter._cli import options
from forkmeter_exporter._reports.breakdown import UnknownEndpointError, breakdown_json, breakdown_text, chosen


@click.command()
@click.argument("endpoint", required=False)
@options.app
@click.option(
    "--seconds",
    type=options.seconds(0.1, 86_400),
    help="Watch for this long, and show only what finishes meanwhile.",
)
@options.as_json
def breakdown(endpoint: str | None, app: str, seconds: float | None, as_json: bool) -> None:
    """Print where the time of each endpoint, or of ENDPOINT, goes."""
    rows = Reader(app).breakdown()
    if seconds:
        time.sleep(seconds)
        rows = since(rows, Reader(app).breakdown())
    try:
        roots = chosen(rows, endpoint)
    except UnknownEndpointError as error:
        raise click.ClickException(str(error)) from None
    click.echo(json.dumps(breakdown_json(roots)) if as_json else breakdown_text(roots), nl=as_json)
