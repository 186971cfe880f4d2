"""`forkmeter breakdown`."""

import json
import time

import click

from forkmeter_collector._breakdown import since
from forkmeter_collector._endpoints import percentiles_of, read_endpoints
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
    before, (rows, after) = None, read_endpoints(app)
    if seconds:
        time.sleep(seconds)
        before, (later, after) = after, read_endpoints(app)
        rows = since(rows, later)
    try:
        roots = chosen(rows, endpoint)
    except UnknownEndpointError as error:
        raise click.ClickException(str(error)) from None
    found = percentiles_of(rows, after, before)
    click.echo(
        json.dumps(breakdown_json(roots, found)) if as_json else breakdown_text(roots, found), nl=as_json
    )
