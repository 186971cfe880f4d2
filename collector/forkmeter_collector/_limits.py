"""The limits in force in a snapshot, and the states of its circuit breakers."""

from collections.abc import Iterator
from typing import NamedTuple

from forkmeter._rules import quota_schema, refusals, schema
from forkmeter._rules.matching import Matcher
from forkmeter._rules.planner import own_salt
from forkmeter_collector._values import Snapshot

BREAKER_STATES = ("closed", "open", "half-open")

_SYSTEM_MEASURES = dict(
    zip(schema.SYSTEM_LIMITS, ("qps", "concurrency", "average_ms", "load", "cpu"), strict=True)
)
_MEASURES_BY_GRADE = {
    "flow": ("concurrency", "qps"),
    "param": ("concurrency", "calls_per_duration"),
    "degrade": ("slow_ms", "error_ratio", "error_count"),
}


class Limit(NamedTuple):
    kind: str
    rule: int | str  # its position among the rules of its kind, from 1, or a quota's name
    resource: str
    limit_app: str
    measure: str
    value: float


class Breaker(NamedTuple):
    resource: str
    rule: int
    state: int  # a position in BREAKER_STATES


def limits(snapshot: Snapshot) -> Iterator[Limit]:
    for kind, content in snapshot.rules.items():
        if kind == "system":
            for name, value in schema.system_limits(content.rules or []).items():
                yield Limit(kind, 1, "", "", _SYSTEM_MEASURES[name], value)
        elif kind == "quota":
            for rule in content.rules or ():
                for calls, seconds in () if schema.is_dry(rule) else quota_schema.rates(rule["limit"]):
                    yield Limit(kind, refusals.name_of(kind, rule), "", "", f"calls_per_{seconds}s", calls)
        elif kind in _MEASURES_BY_GRADE:
            for number, rule in enumerate(content.rules or (), 1):
                if schema.is_dry(rule):
                    continue
                names = (
                    rule[name].encode(errors="backslashreplace").decode() for name in ("resource", "limitApp")
                )
                yield Limit(
                    kind,
                    number,
                    next(names),
                    next(names),
                    _MEASURES_BY_GRADE[kind][rule["grade"]],
                    rule["count"],
                )


def rules_binding(snapshot: Snapshot, resource: str) -> list[schema.Rule]:
    """Without the system rules, which bind all inbound calls."""
    contents = (content for kind, content in snapshot.rules.items() if kind != "system")
    return [rule for content in contents for rule, _ in Matcher(content)(resource)]


def breakers(snapshot: Snapshot) -> Iterator[Breaker]:
    """Those that a call has come to. One stays open past its time until a call probes it."""
    if content := snapshot.rules.get("degrade"):
        numbers = {
            (own_salt("degrade", "breaker", rule, identity), identity.fingerprint): number
            for number, (rule, identity) in enumerate(
                zip(content.rules or (), content.identities, strict=True), 1
            )
            if not schema.is_dry(rule)
        }
        for salt, fingerprint, resource, state in snapshot.rule_states:
            if (salt, fingerprint) in numbers and state < len(BREAKER_STATES):
                yield Breaker(resource, numbers[salt, fingerprint], state)
