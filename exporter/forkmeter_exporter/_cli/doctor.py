"""`forkmeter doctor`."""

import json
import textwrap

import click

from forkmeter_exporter._address import Address
from forkmeter_exporter._cli import options
from forkmeter_exporter._reports.doctor import examine
from forkmeter_exporter._text import printable


@click.command()
@options.apps("Examine only this app. By default $FORKMETER_APP, or every app that has a segment.")
@options.listen
@options.token("read", "The collector's bearer token, if it has one.")
@options.as_json
def doctor(names: tuple[str, ...], listen: Address, read_token: str | None, as_json: bool) -> None:
    """Find out why figures are missing, and what to do. Exits with 1 if anything is wrong."""
    options.need_segments()
    findings = list(examine(names, listen, read_token))
    if as_json:
        click.echo(json.dumps([finding._asdict() for finding in findings]))
    for fact, cure in () if as_json else findings:
        click.echo(f"{'problem' if cure else 'ok':8} {printable(fact)}")
        if cure:
            click.echo(textwrap.indent(f"cure: {cure}", " " * 9))
    if any(cure for _, cure in findings):
        raise click.exceptions.Exit(1)
