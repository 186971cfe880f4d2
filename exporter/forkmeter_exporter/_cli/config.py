"""`forkmeter config`: the settings that an operator can change in running workers."""

import json

import click

from forkmeter_collector import _control
from forkmeter_collector._reader import Reader
from forkmeter_exporter._cli import options

_name = click.argument("name", type=click.Choice(["detailed_traffic_size"]), metavar="NAME")


@click.group()
def config() -> None:
    """Change a setting in every running worker, with no restart.

    NAME is detailed_traffic_size. A change outranks the app's own setting until it is unset or
    the app is reset.
    """


@config.command("set")
@_name
@click.argument("value", type=click.BOOL)
@options.app
def set_(name: str, value: bool, app: str) -> None:
    """Set NAME to true or false."""
    _control.set_detailed_traffic_size(app, value)
    click.echo(f"{name} is now {str(value).lower()} for {app}")


@config.command()
@_name
@options.app
def unset(name: str, app: str) -> None:
    """Go back to the app's own setting."""
    _control.set_detailed_traffic_size(app, None)
    click.echo(f"{name} is now left to {app}")


@config.command()
@options.app
@options.as_json
def show(app: str, as_json: bool) -> None:
    """Print what the operator has set, and the settings built into the segment."""
    reader = Reader(app)
    detailed, (max_series, max_workers, buckets, *_) = reader.detailed_traffic_size, reader.shape
    if as_json:
        click.echo(
            json.dumps(
                {
                    "detailed_traffic_size": detailed,
                    "max_series": max_series,
                    "max_workers": max_workers,
                    "max_keys": reader.quota_keys[1],
                    "buckets": buckets,
                    "retire_after": reader.retire_after,
                }
            )
        )
        return
    click.echo(
        f"detailed_traffic_size = {'(left to the app)' if detailed is None else str(detailed).lower()}"
    )
    click.echo(
        f"max_series = {max_series}\nmax_workers = {max_workers}\nbuckets = {','.join(map(str, buckets))}"
    )
    click.echo(f"max_keys = {reader.quota_keys[1]}")
    click.echo(f"retire_after = {reader.retire_after or '(never, in a segment of the first release)'}")
