"""Everything that users may rely on, a line each. `python -m tests.release.surface` prints it."""

import importlib
import importlib.metadata
import inspect
import pkgutil

import click

import forkmeter
import forkmeter_collector
import forkmeter_exporter
import forkmeter_pytest
from forkmeter._calls import subscription
from forkmeter._rules import slots
from forkmeter._segment.settings import Settings
from forkmeter_collector._apps import Apps, Survey
from forkmeter_exporter import _cli
from forkmeter_exporter._history.health import Health
from forkmeter_exporter._http.web import COMMANDS  # which has imported every module that adds one
from forkmeter_exporter._otlp.pusher import Pusher
from forkmeter_exporter._otlp.settings import settings_for
from forkmeter_exporter._quota.job import Settler
from forkmeter_exporter._quota.store import Store
from forkmeter_exporter._scrape.metrics import families_of

DEVELOPERS_EXTRAS = {"bench", "core-test", "fuzz", "lint", "test", "wheels"}
OTHER_SETTINGS = ["enabled", "max_hosts", "read_token", "skip", "write_token"]
# Keywords that came after their function. Each has a line of its own, so that the pinned file only grows.
LATER_KEYWORDS = {
    "forkmeter.aio.entry": ["key"],
    "forkmeter.configure": ["max_keys", "retire_after", "version"],
    "forkmeter.entry": ["key"],
    "forkmeter.testing.App": ["max_keys", "retire_after"],
}
LATER_CHOICES = {"app", "breakdown", "quota"}  # likewise


def public_modules():
    for package in (forkmeter, forkmeter_collector, forkmeter_exporter):
        yield package
        for module in pkgutil.iter_modules(package.__path__):
            if not module.name.startswith("_"):
                yield importlib.import_module(f"{package.__name__}.{module.name}")


def signature(function, without=()):
    """Without annotations, which Python's releases print differently."""
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature(
        [each.replace(annotation=each.empty) for each in parameters if each.name not in ("self", *without)]
    )


def members(path, kind):
    for name, member in vars(kind).items():
        if not name.startswith("_"):
            yield f"{path}.{name}{signature(member) if callable(member) else ''}"


def python():
    for module in public_modules():
        for name in getattr(module, "__all__", [name for name in vars(module) if not name.startswith("_")]):
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            if module.__name__ == "forkmeter.prometheus" and inspect.isclass(value):
                yield f"{path}, as prometheus_client's"
            else:
                # Only forkmeter makes these two.
                later = LATER_KEYWORDS.get(path, ())
                yield (
                    path if value in (forkmeter.Call, forkmeter.Entry) else f"{path}{signature(value, later)}"
                )
                yield from (f"{path} keyword {signature(value).parameters[each]}" for each in later)
                yield from members(path, value) if inspect.isclass(value) else ()
    call = forkmeter.Call(slots.Names("", "", "", "", False), 1, None)
    yield from (f"forkmeter.Call.{name}" for name in vars(call))
    yield from (f"forkmeter.Call.node.{name}" for name in slots.NodeFigures._fields)
    yield from (
        f"forkmeter.aio.metered and forkmeter.rx.metered option {name}"
        for name in subscription.Options.__annotations__
    )
    yield from (f"forkmeter.Blocked.{name}" for name in vars(forkmeter.Blocked("flow")))
    yield from (f"forkmeter.testing.App.{name}" for name in vars(forkmeter.testing.App()) if name[0] != "_")


def command_line(command, path):
    yield path
    for each in command.params:
        every = each.type.choices if isinstance(each.type, click.Choice) else ()
        choices = f" {'|'.join(one for one in every if one not in LATER_CHOICES)}" if every else ""
        spelling = "/".join(each.opts) if isinstance(each, click.Option) else each.name.upper()
        yield f"{path} {spelling}{choices}{f' ${each.envvar}' if each.envvar else ''}"
        yield from (f"{path} {spelling} choice {one}" for one in every if one in LATER_CHOICES)
    for name, child in getattr(command, "commands", {}).items():
        yield from command_line(child, f"{path} {name}")


def metric(family):
    kind = family.kind
    return f"{family.name}{'_total' if kind == 'counter' else ''}{{{','.join(family.labels)}}} {kind}"


def surface():
    families = [*families_of(Survey([], {})), *Health().families()]
    families += Pusher(settings_for("http://localhost", None, {}), list).families()
    families += Settler(Apps(), Store("redis://localhost")).families()
    kinds = {
        "python": python(),
        "setting": (f"FORKMETER_{name.upper()}" for name in (*Settings._fields, *OTHER_SETTINGS)),
        "fixture": (name for name in vars(forkmeter_pytest) if name.startswith("forkmeter_")),
        "command": command_line(_cli.forkmeter, "forkmeter"),
        "route": (f"/{name}" for name in ("", "healthz", "metrics", *COMMANDS)),
        "metric": map(metric, families),
        "extra": set(importlib.metadata.metadata("forkmeter").get_all("Provides-Extra")) - DEVELOPERS_EXTRAS,
    }
    return [f"{kind} {line}" for kind, lines in kinds.items() for line in sorted(lines)]


if __name__ == "__main__":
    print("\n".join(surface()))
