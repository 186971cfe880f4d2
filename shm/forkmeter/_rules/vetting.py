"""Look over rules as they are given, by whichever way. Rules that are already stored are only parsed."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from forkmeter._log import warn
from forkmeter._rules import advice, expressions, schema, store
from forkmeter._rules.fields import Rule

_REMARK = "comment"
_SENTINELS = {
    "app",
    "ip",
    "port",
    "gmtCreate",
    "gmtModified",
    "clusterConfig",
    "resource",
    "limitApp",
    "regex",
    "name",
}
_MOST_NAMED = 5


class Vetted(NamedTuple):
    rules: list[Rule]  # those that may go into force
    faults: list[str]  # a line for each rule that was left out, and each unknown field
    warnings: list[str]
    is_misspelt: bool


def _plain(field: str) -> str:
    return re.sub(r"[\W_]", "", field[:80]).lower()


@functools.lru_cache(maxsize=256)
def _nearest(kind: str, field: str) -> tuple[float, str]:
    """The real field that is most like this one, and how alike they are, from 0 to 1."""
    from difflib import SequenceMatcher  # slow to import

    def likeness(real: str) -> float:
        ratio = SequenceMatcher(None, field, real).ratio()
        return max(ratio, 0.8) if len(field) > 2 and real.startswith(field) else ratio

    return max((likeness(_plain(real)), real) for real in schema.FIELDS[kind])


def _meant(kind: str, field: str, given: Mapping[object, object]) -> str | None:
    """An `account` beside a `count` is a field of the app's own, and no slip."""
    likeness, real = _nearest(kind, _plain(field))
    return real if likeness >= (0.9 if real in given else 0.75) else None


def _unknown(kind: str, given: Mapping[object, object]) -> list[str]:
    welcome = {_REMARK, *schema.FIELDS[kind], *(() if kind == "quota" else _SENTINELS)}
    return sorted(map(str, given.keys() - welcome))


def vet(kind: str, given: object) -> Vetted:
    """Raises `MalformedRulesError`.

    A misspelt field drops its rule, which would otherwise bind others than were meant. One that is like no real field
    is only noted in Sentinel's kinds, where apps have long been free to add their own.
    """
    slips: list[str] = []
    ignored: list[str] = []

    def objections(place: str, raw: Mapping[object, object], rule: Rule) -> Iterator[str]:
        own = []
        for field in _unknown(kind, raw):
            if (meant := _meant(kind, field, raw)) or kind == "quota":
                slips.append(field)
                yield f"it has the unknown field {field!r:.40}" + (
                    f"; did you mean {meant!r}?" if meant else ""
                )
            else:
                own.append(f"{place} has the unknown field {field!r:.40}, which has no effect")
        ignored.extend(own[:_MOST_NAMED])
        try:
            if rule.get("regex") and not expressions.bounded(rule.get("resource", "")):
                yield "its regular expression could hold a call for long; use fewer repeats, or no back-reference"
        except (re.error, RecursionError, OverflowError) as error:
            yield f"resource is not a regular expression: {error}"

    rules, dropped = schema.parse(kind, given, objections)
    store.check_size(kind, rules)
    return Vetted(rules, ignored + dropped, advice.warnings(kind, rules), bool(slips))


def vet_and_log(kind: str, given: object) -> Vetted:
    """For rules from the app's own code, which may be any iterable."""
    if isinstance(given, Iterable) and not isinstance(given, Mapping | str | bytes):
        given = list(given)
    vetted = vet(kind, given)
    for line in vetted.faults + vetted.warnings:
        warn(line)
    return vetted
