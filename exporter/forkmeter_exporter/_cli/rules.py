"""`forkmeter rules`."""

import json
from pathlib import Path

import click

from forkmeter import _switch
from forkmeter_collector import _control
from forkmeter_collector._reader import Reader
from forkmeter_collector._rules import KINDS, Rule, Vetted
from forkmeter_exporter._cli import options
from forkmeter_exporter._rules.files import VERSION, faults, read_file, warnings
from forkmeter_exporter._text import printable

_file = click.argument("file", type=click.Path(path_type=Path))
_type = click.option(
    "--type", "kind", type=click.Choice(KINDS, case_sensitive=False), help="Only rules of this kind."
)
_json = click.option("--json", is_flag=True, expose_value=False, help="Print JSON, as it does anyway.")


@click.group()
def rules() -> None:
    """Load, show, check or clear rules. Running workers follow at once, with no collector.

    A file is JSON: {"flow": [...], "degrade": [...]}, or one of Sentinel's bare lists with --type.
    """


def _read(file: Path, kind: str | None, apps: list[str]) -> dict[str, Vetted]:
    vetted = read_file(file, kind)
    for line in faults(vetted) + [f"warning: {line}" for line in warnings(vetted, apps)]:
        click.echo(printable(f"{file}: {line}"), err=True)
    return vetted


@rules.command()
@_file
@_type
@options.app
def load(file: Path, kind: str | None, app: str) -> None:
    """Override the app's own rules, for each kind in FILE, until they are cleared.

    If any rule has a fault, nothing changes, and the exit status is 1. A warning is no fault.
    """
    vetted = _read(file, kind, [app])
    if faults(vetted):
        raise click.ClickException("nothing was loaded, and the rules in force stay")
    _control.set_rules(app, {name: each.rules for name, each in vetted.items()})
    for name, each in vetted.items():
        click.echo(f"{app} has {len(each.rules)} {name} rules")


@rules.command()
@_file
@_type
@click.option(
    "--app", type=options.APP_NAME, envvar="FORKMETER_APP", help="Warn of rules that bind nobody in this app."
)
@_json
def check(file: Path, kind: str | None, app: str | None) -> None:
    """Print FILE's rules with their defaults, and exit with 1 if any has a fault."""
    vetted = _read(file, kind, [app] if app and _switch.ENABLED else [])
    _print({name: each.rules for name, each in vetted.items()})
    if faults(vetted):
        raise click.exceptions.Exit(1)


@rules.command()
@_type
@options.app
@_json
def show(kind: str | None, app: str) -> None:
    """Print the rules in force as a rule file. Standard error says where each kind comes from."""
    in_force = Reader(app).rules()
    shown = {name: content for name, content in in_force.items() if kind in (None, name)}
    for name, content in shown.items():
        click.echo(f"{name} rules are the {content.source}'s", err=True)
    _print({name: content.rules or [] for name, content in shown.items()})


@rules.command()
@_type
@options.app
def clear(kind: str | None, app: str) -> None:
    """Take the operator's rules away, so that the app's own apply again."""
    cleared = _control.set_rules(app, dict.fromkeys([kind] if kind else KINDS))
    click.echo(
        f"cleared the operator's {', '.join(cleared)} rules" if cleared else "the operator had set no rules"
    )


def _print(by_kind: dict[str, list[Rule]]) -> None:
    click.echo(json.dumps({"version": VERSION, **by_kind}, indent=2))
