"""Sentinel's commands for rules and the switch."""

import logging

from forkmeter_collector import _control
from forkmeter_collector._errors import MalformedRulesError
from forkmeter_collector._reader import Reader
from forkmeter_collector._rules import KINDS, Rule, one_for_each_limit, vet
from forkmeter_exporter._rules.files import parse_json, warnings
from forkmeter_exporter._sentinel import dashboard
from forkmeter_exporter._sentinel.api import CommandError, Query, command
from forkmeter_exporter._text import printable

_logger = logging.getLogger("forkmeter.rules")


def _kind(query: Query) -> str:
    if (kind := (query.get("type") or "").lower()) not in KINDS:
        raise CommandError("invalid type")
    return kind


def _in_force(app: str, kind: str) -> list[Rule]:
    content = Reader(app).rules().get(kind)
    rules = (content and content.rules) or []
    return one_for_each_limit(rules) if kind == "system" else rules


def _get(query: Query, kind: str) -> list[Rule]:
    rules = _in_force(query.app, kind)
    return rules if kind == "quota" else list(map(dashboard.readable, rules))


def _set(query: Query, kind: str) -> str:
    """As in Sentinel, a rule of its kinds that makes no sense is dropped, and the others are loaded."""
    if (data := query.get("data")) is None:
        raise CommandError("data is missing; send [] for no rules")
    app, kept = query.app, list[str]()
    try:
        vetted = vet(kind, given := parse_json(data))
        if isinstance(given, list) and dashboard.is_from_sentinel(kind, given):
            given, kept = dashboard.restored(kind, given, _in_force(app, kind))
            vetted = vet(kind, given)
        if vetted.is_misspelt or (kind == "quota" and vetted.faults):
            raise CommandError(f"Nothing was loaded: {printable('; '.join(vetted.faults[-10:]))}")
        notes = vetted.faults + kept + warnings({kind: vetted}, [app])
        _control.set_rules(app, {kind: vetted.rules})
    except MalformedRulesError as error:
        raise CommandError(f"Command server error: {printable(str(error))}", 500) from None
    _logger.info("app %s has %d %s rules over HTTP", app, len(vetted.rules), kind)
    for note in notes:
        _logger.warning("%s", printable(note))
    query.notes.extend(notes)  # the dashboard takes any body but this one word for a failure
    return "success"


@command("getRules", "The rules in force of type=flow, degrade, authority, system or quota")
def _get_rules(query: Query) -> object:
    return _get(query, _kind(query))


@command("setRules", "Replace the rules of type= with the JSON in data=", changes=True)
def _set_rules(query: Query) -> str:
    return _set(query, _kind(query))


@command("getParamFlowRules", "The hot-parameter rules in force")
def _get_param_rules(query: Query) -> object:
    return _get(query, "param")


@command("setParamFlowRules", "Replace the hot-parameter rules with the JSON in data=", changes=True)
def _set_param_rules(query: Query) -> str:
    return _set(query, "param")


@command("getSwitch", "Whether calls are counted and checked")
def _get_switch(query: Query) -> str:
    return f"Sentinel switch value: {str(Reader(query.app).switched_on).lower()}"


@command("setSwitch", "Anything but value=true stops counting and checking new calls", changes=True)
def _set_switch(query: Query) -> str:
    if (value := query.get("value")) is None:
        raise CommandError("value is missing; send true or false")
    is_on = value.lower() == "true"
    _control.set_switch(query.app, is_on)
    _logger.warning("app %s is switched %s", query.app, "on" if is_on else "off")
    return f"Sentinel set switch value: {printable(value[:80])}"
