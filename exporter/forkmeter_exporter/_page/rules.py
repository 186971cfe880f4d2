"""Each rule with whom it refuses, those that refuse most first."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from forkmeter_collector._limits import BREAKER_STATES, breakers, rules_binding
from forkmeter_collector._reader import Reader
from forkmeter_collector._recent.figures import Place
from forkmeter_collector._recent.recorder import Recent
from forkmeter_collector._recent.steps import Step, refusals_in
from forkmeter_collector._refusals import Refuser, digest_of, refusers
from forkmeter_collector._rules import Rule, warnings
from forkmeter_exporter._page.overview import MOST_ROWS
from forkmeter_exporter._page.periods import Json
from forkmeter_exporter._page.words import in_words

_MOST_NAMED = 5  # keys or callers, of one rule


def _rules(recent: Recent, place: Place | None) -> Iterator[tuple[Refuser, Rule, str, int]]:
    """With its source, and its position among those of its kind."""
    now = recent.now
    binding = None if place is None else rules_binding(now, place.resource)
    for kind, content in now.rules.items():
        for number, (refuser, rule) in enumerate(refusers(kind, content.rules or []), 1):
            if place is None or (place.inbound if kind == "system" else rule in (binding or ())):
                yield refuser, rule, content.source, number
    for name, rule in now.refusals.of_views.items() if place is None else ():
        yield Refuser("quota", name, rule["dryRun"]), rule, "view", 0


def _refused_callers(steps: Sequence[Step]) -> dict[str, Counter[str]]:
    by_resource = defaultdict[str, Counter[str]](Counter)
    for step in steps:
        for (place, origin, _), figures in step.series.items():
            if figures.blocked and origin:
                by_resource[place.resource][origin] += figures.blocked
    return by_resource


def rules_json(recent: Recent, steps: Sequence[Step], place: Place | None = None) -> Json:
    """All, or those that bind one resource."""
    now, lately, callers = recent.now, refusals_in(steps), _refused_callers(steps)
    states, keys = defaultdict[int, list[Json]](list), defaultdict[str, list[Json]](list)
    for resource, number, state in breakers(now):
        states[number].append({"resource": resource, "state": BREAKER_STATES[state]})
    for key in Reader(now.app).refused_keys():
        keys[key.quota].append(
            {"digest": None if key.digest == digest_of("") else key.digest, "count": key.refusals}
        )

    def row(refuser: Refuser, rule: Rule, source: str, number: int) -> Json:
        its_callers = callers.get(rule.get("resource", ""), Counter()) if lately[refuser] else Counter()
        return refuser._asdict() | {
            "source": source,
            "words": in_words(refuser.kind, rule),
            "warnings": [] if refuser.kind == "system" else warnings(refuser.kind, [rule]),
            "refused": lately[refuser],
            "refused_ever": now.refusals.counts.get(refuser, 0),
            "breakers": states[number][:MOST_ROWS] if refuser.kind == "degrade" else [],
            "keys": keys[refuser.name][:_MOST_NAMED] if refuser.kind == "quota" else [],
            "callers": [
                {"name": name, "count": count} for name, count in its_callers.most_common(_MOST_NAMED)
            ],
        }

    def urgency(each: tuple[Refuser, Rule, str, int]) -> tuple[bool, int]:
        refuser, *_, number = each
        is_open = refuser.kind == "degrade" and any(one["state"] != "closed" for one in states[number])
        return not is_open, -lately[refuser]

    every = sorted(_rules(recent, place), key=urgency)
    return {"rows": [row(*each) for each in every[:MOST_ROWS]], "hidden": max(len(every) - MOST_ROWS, 0)}
