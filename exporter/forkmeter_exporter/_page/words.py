"""A rule in plain words: a sentence, and then whatever else it depends on.

A user's name is a part of its own, so that the page can keep it apart from the words around it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from forkmeter_collector._rules import Rule, rates

Sentence = list["str | Name"]

_MOST_LISTED = 12


class Name(NamedTuple):
    """In JSON it is a list of one text."""

    text: str


def _number(value: float) -> str:
    return f"{value:,.10g}"


def _calls(count: float) -> str:
    return f"{_number(count)} call{'s' * (count != 1)}"


def _each(seconds: int) -> str:
    for unit, size in ("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1):
        if seconds % size == 0:
            return (
                f"{'an' if unit == 'hour' else 'a'} {unit}"
                if seconds == size
                else f"in {seconds // size} {unit}s"
            )
    raise AssertionError


def _listed(names: Sequence[str], last: str = "and") -> Sentence:
    shown: Sentence = [*map(Name, names[:_MOST_LISTED])]
    shown += [f"{len(names) - _MOST_LISTED} more"] * (len(names) > _MOST_LISTED)
    joints = [*[", "] * (len(shown) - 2), f" {last} "][: len(shown) - 1]
    return [part for pair in zip(shown, (*joints, ""), strict=True) for part in pair if part]


def _resource(rule: Rule) -> Sentence:
    return ["each resource that matches " * rule["regex"], Name(rule["resource"])]


def _limit(limit: str) -> str:
    return " and ".join(f"{_calls(calls)} {_each(seconds)}" for calls, seconds in rates(limit))


def _hosts(rule: Rule) -> Iterator[Sentence]:
    if rule.get("shared") or rule.get("clusterMode"):
        is_for_each = rule.get("clusterConfig", {}).get("thresholdType") == 0
        what = (
            "Each host adds that many to a budget that all share"
            if is_for_each
            else "It is for all hosts together"
        )
        yield [f"{what}, which needs their collectors and their store."]


def _quota(rule: Rule) -> Iterator[Sentence]:
    source, _, name = rule.get("key", "").partition(":")
    keys: dict[str, Sentence] = {
        "": ["Each key that the app gives, and all other calls together,"],
        "ip": ["Each client address"],
        "origin": ["Each caller"],
        "header": ["Each value of the header ", Name(name)],
        "arg": ["Each value of the route's argument ", Name(name)],
        "function": ["Each key that the function ", Name(name), " gives"],
    }
    methods = [" by ", *_listed(rule["methods"], "or")] if "methods" in rule else []
    yield [*keys[source], f" gets {_limit(rule['limit'])} to ", *_listed(rule["resources"]), *methods, "."]
    if source == "ip":
        proxies = rule["trustedProxies"]
        where = (
            f"is read behind {proxies} trusted prox{'ies' if proxies > 1 else 'y'}"
            if proxies
            else "is the peer's"
        )
        yield [f"The address {where}. An IPv6 network of /{rule['ipv6Prefix']} is one client."]
    elif source:
        yield ["Requests without one share a budget."]
    overrides = list(rule.get("overrides", {}).items())
    for key, limit in overrides[:_MOST_LISTED]:
        yield [Name(key), " is exempt." if limit == "exempt" else f" gets {_limit(limit)}."]
    if len(overrides) > _MOST_LISTED:
        yield [f"{len(overrides) - _MOST_LISTED} more keys or networks have limits of their own."]


def _flow(rule: Rule) -> Iterator[Sentence]:
    callers: dict[str, Sentence] = {
        "default": ["All callers together get"],
        "other": ["Each caller with no rule of its own gets"],
    }
    who = callers.get(rule["limitApp"], ["The caller ", Name(rule["limitApp"]), " gets"])
    amount = f"{_calls(rule['count'])} {'a second' if rule['grade'] else 'at one time'}"
    if rule["strategy"] == 1:
        yield [
            *who,
            " no calls to ",
            *_resource(rule),
            " while ",
            Name(rule["refResource"]),
            f" has {amount}.",
        ]
    else:
        yield [*who, f" {amount} to ", *_resource(rule), "."]
    if rule["strategy"] == 2:
        yield ["It applies only in the context ", Name(rule["refResource"]), "."]
    behaviour = rule["controlBehavior"] if rule["grade"] else 0
    if behaviour & 1:
        yield [
            f"After a quiet spell it starts at a third of that, and warms up in {rule['warmUpPeriodSec']} s."
        ]
    if behaviour & 2:
        yield [
            f"Calls are spaced evenly, and wait up to {_number(rule['maxQueueingTimeMs'])} ms for their turn."
        ]


def _param(rule: Rule) -> Iterator[Sentence]:
    when = _each(rule["durationInSec"]) if rule["grade"] else "at one time"
    yield [
        f"Each value of argument {rule['paramIdx']} gets {_calls(rule['count'])} {when} to ",
        *_resource(rule),
        ".",
    ]
    if rule["grade"] and rule["controlBehavior"]:
        yield [
            f"Calls are spaced evenly, and wait up to {_number(rule['maxQueueingTimeMs'])} ms for their turn."
        ]
    elif rule["grade"] and rule["burstCount"]:
        yield [f"A burst may have {rule['burstCount']} more."]
    for item in rule["paramFlowItemList"][:_MOST_LISTED]:
        yield [Name(item["object"]), f" gets {_calls(item['count'])}."]
    if (more := len(rule["paramFlowItemList"]) - _MOST_LISTED) > 0:
        yield [f"{more} more values have limits of their own."]


def _degrade(rule: Rule) -> Iterator[Sentence]:
    ratio = rule["slowRatioThreshold"]
    slow = f"{'all' if ratio == 1 else f'over {_number(100 * ratio)}%'} of them take over {_number(rule['count'])} ms"
    cause = (
        slow,
        f"over {_number(100 * rule['count'])}% of them fail",
        f"over {_number(rule['count'])} of them fail",
    )
    yield [
        "Calls to ",
        *_resource(rule),
        f" are stopped for {rule['timeWindow']} s when {cause[rule['grade']]}.",
    ]
    yield [
        f"It judges each {_number(rule['statIntervalMs'])} ms that has at least {_calls(rule['minRequestAmount'])}."
    ]


def _authority(rule: Rule) -> Iterator[Sentence]:
    callers = _listed(rule["limitApp"].split(","))
    yield [
        *(callers if rule["strategy"] else ["Only ", *callers]),
        f" may {'not ' * rule['strategy']}call ",
        *_resource(rule),
        ".",
    ]
    yield ["A call that names no caller passes."]


def _system(rule: Rule) -> Iterator[Sentence]:
    [(name, value)] = rule.items()
    causes = {
        "qps": f"above {_number(value)} a second",
        "maxThread": f"while over {_number(value)} are running",
        "avgRt": f"while they take over {_number(value)} ms on average",
        "highestCpuUsage": f"while the machine's processors are over {_number(100 * value)}% busy",
        "highestSystemLoad": f"beyond what it has lately managed, while the machine's load is over {_number(value)}",
    }
    yield [f"Inbound calls are refused {causes[name]}."]


_KINDS = {
    "quota": _quota,
    "flow": _flow,
    "param": _param,
    "degrade": _degrade,
    "authority": _authority,
    "system": _system,
}


def in_words(kind: str, rule: Rule) -> list[Sentence]:
    """A system rule is given as one of its limits."""
    return [*_KINDS[kind](rule), *_hosts(rule)]
