"""Sentinel's commands for rules and the switch."""

import logging

from forkmeter._rules import schema, store
from forkmeter._segment import files
from forkmeter_exporter._rules.files import parse_json
from forkmeter_exporter._sentinel.api import CommandError, Query, command
from forkmeter_exporter._text import printable

_logger = logging.getLogger("forkmeter.rules")


def _kind(query: Query) -> str:
    if (kind := (query.get("type") or "").lower()) not in schema.KINDS:
        raise CommandError("invalid type")
    return kind


def _get(query: Query, kind: str) -> list[schema.Rule]:
    content = store.in_force(store.read(files.map_for_reading(query.app))).get(kind)
    rules = (content and content.rules) or []
    if kind == "system":
        unset = {name: schema.FIELDS[kind][name] for name in schema.SYSTEM_LIMITS}
        return [unset | {name: value} for name, value in schema.system_limits(rules).items()]
    return rules


def _set(query: Query, kind: str) -> str:
    if (data := query.get("data")) is None:
        raise CommandError("data is missing; send [] for no rules")
    app = query.app
    try:
        rules, notes = schema.parse(kind, parse_json(data))
        store.set_by_operator(files.map_for_control(app), kind, rules)
    except schema.MalformedRulesError as error:
        raise CommandError(f"Command server error: {printable(str(error))}", 500) from None
    _logger.info("app %s has %d %s rules over HTTP", app, len(rules), kind)
    for note in notes:
        _logger.warning("%s", printable(note))
    query.notes.extend(notes)  # the dashboard takes any body but this one word for a failure
    return "success"


@command("getRules", "The rules in force of type=flow, degrade, authority or system")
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
    return f"Sentinel switch value: {str(files.map_for_reading(query.app).switched_on).lower()}"


@command("setSwitch", "Anything but value=true stops counting and checking new calls", changes=True)
def _set_switch(query: Query) -> str:
    if (value := query.get("value")) is None:
        raise CommandError("value is missing; send true or false")
    files.map_for_control(query.app).switched_on = is_on = value.lower() == "true"
    _logger.warning("app %s is switched %s", query.app, "on" if is_on else "off")
    return f"Sentinel set switch value: {printable(value[:80])}"
