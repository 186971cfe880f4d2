"""`forkmeter quota`."""

import json
import sys

import click

from forkmeter_collector._reader import Reader
from forkmeter_collector._refusals import digest_of, digest_of_address
from forkmeter_exporter._cli import options
from forkmeter_exporter._text import table

_LONGEST_KEY = 65_536


@click.group()
def quota() -> None:
    """See which keys quotas refuse. A key may be a secret, so it is known only by its digest."""


@quota.command()
@options.app
@click.option("--top", type=click.IntRange(1), default=20, show_default=True, help="How many keys to print.")
@options.as_json
def refused(app: str, top: int, as_json: bool) -> None:
    """Print the keys that were refused most, or would have been, of those refused in the last hour."""
    reader = Reader(app)
    keys, now = reader.refused_keys()[:top], reader.now_ns // 10**9
    if as_json:
        click.echo(json.dumps([key._asdict() for key in keys]))
    elif keys:
        keyless = {digest_of(""): "(calls with no key)"}
        rows = (
            (name, keyless.get(key, key), count, f"{max(now - last, 0)} s ago")
            for name, key, count, last in keys
        )
        click.echo(table({"QUOTA": 8, "KEY": 25, "REFUSED": 9, "LAST": 0}, rows), nl=False)
    else:
        click.echo(f"no quota of {app} has refused a key in the last hour")


@quota.command()
@click.argument("key", required=False)
@click.option(
    "--ipv6-prefix",
    type=click.IntRange(1, 128),
    default=64,
    show_default=True,
    help="The quota's ipv6Prefix, if KEY is an IPv6 address.",
)
def digest(key: str | None, ipv6_prefix: int) -> None:
    """Print KEY's digest. Without KEY it is read from standard input, which keeps it out of the shell's history."""
    options.need_segments()
    if key is None and sys.stdin.isatty():
        key = click.prompt("Key", hide_input=True, err=True)
    elif key is None:
        key = sys.stdin.readline(_LONGEST_KEY).strip("\ufeff \t\r\n")
    click.echo(digest_of_address(key, ipv6_prefix) or digest_of(key))
