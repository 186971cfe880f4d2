"""Sentinel's commands for rules, the switch, and the per-second figures that its dashboard polls."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from operator import add

from forkmeter import _segments
from forkmeter._rules import machine, schema, store
from forkmeter_exporter._commands import CommandError, Query, command
from forkmeter_exporter._rule_files import parse_json
from forkmeter_exporter._text import printable

_logger = logging.getLogger("forkmeter.rules")

_INBOUND_TOTAL = "__total_inbound_traffic__"
_USUAL_LINES, _MOST_LINES, _MOST_LINES_IN_A_RANGE = 6000, 12_000, 100_000


def _kind(query: Query) -> str:
    if (kind := (query.get("type") or "").lower()) not in schema.KINDS:
        raise CommandError("invalid type")
    return kind


def _get(query: Query, kind: str) -> list[schema.Rule]:
    content = store.in_force(store.read(_segments.map_for_reading(query.app))).get(kind)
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
        store.set_by_operator(_segments.map_for_control(app), kind, rules)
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
    return f"Sentinel switch value: {str(_segments.map_for_reading(query.app).switched_on).lower()}"


@command("setSwitch", "Anything but value=true stops counting and checking new calls", changes=True)
def _set_switch(query: Query) -> str:
    if (value := query.get("value")) is None:
        raise CommandError("value is missing; send true or false")
    _segments.map_for_control(query.app).switched_on = is_on = value.lower() == "true"
    _logger.warning("app %s is switched %s", query.app, "on" if is_on else "off")
    return f"Sentinel set switch value: {printable(value[:80])}"


def _number(query: Query, name: str) -> int | None:
    text = query.get(name)
    if text is not None and not (text.isascii() and text.isdigit() and len(text) < 19):
        raise CommandError(f"Command server error: {name} must be a whole number", 500)
    return None if text is None else int(text)


def _line(second: int, resource: str, figures: tuple[int, ...]) -> str:
    passed, blocked, finished, failed, microseconds = figures
    average_ms = microseconds // finished // 1000 if finished else 0
    name = printable(resource).replace("|", "_")
    return f"{second * 1000}|{name}|{passed}|{blocked}|{finished}|{failed}|{average_ms}|0|0|0\n"


def _seconds(query: Query, first: int, last: int, identity: str | None) -> Iterator[list[str]]:
    """The lines of each second."""
    sums: defaultdict[tuple[int, str], tuple[int, ...]] = defaultdict(lambda: (0,) * 5)
    for series in _segments.map_for_reading(query.app).read_seconds(first, last):
        for name in (series.resource, *[_INBOUND_TOTAL] * series.inbound):
            for second, window in series.seconds if identity in (None, name) else ():
                sums[second, name] = tuple(map(add, sums[second, name], window))
    for second, rows in groupby(sorted(sums.items()), lambda row: row[0][0]):
        yield [_line(second, name, figures) for (_, name), figures in rows]


@command("metric", "Each finished second of the last minute from startTime=, to endTime= or for maxLines=")
def _metric(query: Query) -> str:
    start, end, identity = _number(query, "startTime"), _number(query, "endTime"), query.get("identity")
    if start is None:
        return ""
    most = (
        min(_number(query, "maxLines") or _USUAL_LINES, _MOST_LINES)
        if end is None
        else _MOST_LINES_IN_A_RANGE
    )
    lines: list[str] = []
    for second in _seconds(
        query, start // 1000, 2**62 if end is None else end // 1000, None if end is None else identity
    ):
        if len(lines) >= most:
            break
        lines += second
    if identity is None:
        now, sample = _segments.map_for_reading(query.app).now_ns // 10**9, machine.sample()
        for name, value in (("__system_load__", sample.load), ("__cpu_usage__", sample.cpu)):
            lines += [_line(now, name, (int(value * 10_000), 0, 0, 0, 0))] * (value > 0)
    return "".join(lines)
