"""Rules as JSON: their fields, defaults and what makes one invalid.

A rule that cannot be read at all (a word where a number belongs) refuses the whole list.
One that is readable but makes no sense is dropped, as Sentinel does, with a note that says why.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from forkmeter._rules import fields, quota_schema
from forkmeter._rules.fields import LONGEST_SECONDS
from forkmeter._rules.fields import Rule as Rule

MOST_RULES = 10_000  # of one kind
MOST_FOR_A_RESOURCE = 32  # of one kind
FOR_EACH_HOST = 0  # as a thresholdType: the count is that of the average host

_COMMON = {"resource": None, "limitApp": "default", "regex": False, "id": None, "name": None, "dryRun": None}
FIELDS: dict[str, dict[str, Any]] = {
    "authority": _COMMON | {"limitApp": None, "strategy": 0},
    "system": {
        "id": None, "qps": -1.0, "maxThread": -1, "avgRt": -1, "highestSystemLoad": -1.0, "highestCpuUsage": -1.0,
        "dryRun": None,
    },
    "param": _COMMON | {
        "paramIdx": None, "count": None, "grade": 1, "durationInSec": 1, "burstCount": 0, "controlBehavior": 0,
        "maxQueueingTimeMs": 0, "paramFlowItemList": (), "clusterMode": False, "clusterConfig": None,
    },
    "flow": _COMMON | {
        "count": None, "grade": 1, "strategy": 0, "refResource": None, "controlBehavior": 0, "warmUpPeriodSec": 10,
        "maxQueueingTimeMs": 500, "clusterMode": False, "clusterConfig": None,
    },
    "degrade": _COMMON | {
        "count": None, "grade": 0, "timeWindow": None, "minRequestAmount": 5, "statIntervalMs": 1000,
        "slowRatioThreshold": 1.0,
    },
    "quota": quota_schema.FIELDS,
}  # fmt: skip
KINDS = tuple(FIELDS)
SYSTEM_LIMITS = ("qps", "maxThread", "avgRt", "highestSystemLoad", "highestCpuUsage")

# Given a rule's place, the rule as it came and as it was read: further reasons to drop it.
Objections = Callable[[str, Mapping[object, object], Rule], Iterable[str]]


class MalformedRulesError(ValueError):
    """The rules cannot be read, and none of them was loaded."""


class Parsed(NamedTuple):
    rules: list[Rule]
    notes: list[str]  # a line for each rule dropped


def check_kind(kind: object) -> str:
    if not isinstance(kind, str) or kind.lower() not in FIELDS:
        raise MalformedRulesError(f"there is no kind of rule {kind!r:.40}; there are {', '.join(KINDS)}")
    return kind.lower()


def _items(value: object) -> list[Rule]:
    try:
        if not isinstance(value, list | tuple) or len(value) > MOST_RULES:
            raise TypeError
        items = [
            {
                "object": fields.text(str(item["object"])),
                "classType": fields.text(item.get("classType") or "String"),
            }
            | {"count": fields.whole(item["count"])}
            for item in value
        ]
        value_limits(items)
    except (TypeError, KeyError, ValueError):
        raise ValueError('a list of such as {"object": "7", "classType": "int", "count": 100}') from None
    return items


def value_limits(items: list[Rule]) -> dict[str, float]:
    """Each value's own limit, by the text that `str()` gives for the argument."""
    readers: dict[str, Callable[[str], object]] = {
        **dict.fromkeys(("int", "integer", "long", "short", "byte"), int),
        **dict.fromkeys(("double", "float"), float),
        "boolean": fields.flag,
    }
    return {
        str(readers.get(item["classType"].rpartition(".")[2].lower(), str)(item["object"])): float(
            item["count"]
        )
        for item in items
        if item["count"] >= 0
    }


def _cluster_config(value: object) -> Rule:
    """The rest of it is for Sentinel's token server."""
    kind = value.get("thresholdType") if isinstance(value, Mapping) else -1
    if kind not in (None, 0, 1, "0", "1"):
        raise ValueError("an object whose thresholdType is 0 (for each host) or 1 (for all)")
    return {} if kind is None else {"thresholdType": int(kind)}


_READERS: dict[str, Callable[[object], object]] = {
    **dict.fromkeys(("resource", "limitApp", "refResource", "name"), fields.text),
    **dict.fromkeys(
        ("count", "qps", "slowRatioThreshold", "highestSystemLoad", "highestCpuUsage"), fields.number
    ),
    **dict.fromkeys(("regex", "clusterMode", "dryRun"), fields.flag),
    "id": lambda value: value if type(value) is int and abs(value) < 2**63 else fields.text(value),
    "paramFlowItemList": _items,
    "clusterConfig": _cluster_config,
    **quota_schema.READERS,
}


def _read(kind: str, given: object, place: str) -> Rule:
    if not isinstance(given, Mapping):
        raise MalformedRulesError(f"{place} must be an object, not {given!r:.40}")
    rule: Rule = {}
    for name, default in FIELDS[kind].items():
        if name == "clusterConfig" and not rule["clusterMode"]:
            continue
        if (value := default if given.get(name) is None else given[name]) is not None:
            try:
                rule[name] = _READERS.get(name, fields.whole)(value)
            except fields.SecretValueError as error:
                raise MalformedRulesError(f"{place}: {name}: {error}") from None
            except ValueError as wanted:
                raise MalformedRulesError(f"{place}: {name} must be {wanted}, not {value!r:.40}") from None
    if rule.get("clusterMode") and (rule["grade"] != 1 or rule["controlBehavior"] or rule.get("strategy")):
        raise MalformedRulesError(
            f"{place}: clusterMode is only for a rate that refuses: grade 1, strategy 0 and controlBehavior 0"
        )
    if kind == "quota":
        try:
            quota_schema.finish(rule)
        except fields.SecretValueError as error:
            raise MalformedRulesError(f"{place}: overrides: {error}") from None
    elif not rule.get("dryRun"):
        rule.pop("dryRun", None)
    if kind in ("flow", "param", "degrade") and not rule["limitApp"].strip():
        rule["limitApp"] = "default"
    return rule


def _requirements(kind: str, rule: Rule) -> dict[str, bool]:
    """Whether each thing that a rule must have is so."""
    get = rule.get
    if kind == "quota":
        return quota_schema.requirements(rule)
    if kind == "system":
        return {"highestCpuUsage must be at most 1": get("highestCpuUsage", 0) <= 1}
    needs = {"it needs a resource": bool(get("resource", "").strip())}
    if kind == "authority":
        return needs | {
            "it needs origins in limitApp": bool(get("limitApp", "").strip()),
            "strategy must be 0 (allow) or 1 (deny)": rule["strategy"] in (0, 1),
        }
    count, grade = get("count", -1), rule["grade"]
    needs["it needs a count of 0 or more"] = count >= 0
    if kind == "degrade":
        return needs | {
            "grade must be 0 (slow calls), 1 (error ratio) or 2 (error count)": grade in (0, 1, 2),
            "it needs a timeWindow from a second to a year": 0 < get("timeWindow", 0) <= LONGEST_SECONDS,
            "minRequestAmount and statIntervalMs must be above 0": min(
                rule["minRequestAmount"], rule["statIntervalMs"]
            )
            > 0,
            "a ratio must be from 0 to 1": 0 <= {0: rule["slowRatioThreshold"], 1: count}.get(grade, 0) <= 1,
        }
    needs["grade must be 0 (concurrency) or 1 (QPS)"] = grade in (0, 1)
    behaviour = rule["controlBehavior"] if grade else 0
    if kind == "param":
        return needs | {
            "it needs a paramIdx": "paramIdx" in rule,
            "controlBehavior must be 0 (reject) or 2 (queue)": behaviour in (0, 2),
            "durationInSec must be from a second to a year": 0 < rule["durationInSec"] <= LONGEST_SECONDS,
            "burstCount and maxQueueingTimeMs must not be negative": min(
                rule["burstCount"], rule["maxQueueingTimeMs"]
            )
            >= 0,
        }
    return needs | {
        "strategy must be 0 (direct), 1 (relate) or 2 (chain)": rule["strategy"] in (0, 1, 2),
        "its strategy needs a refResource": not rule["strategy"] or bool(get("refResource", "").strip()),
        "controlBehavior must be from 0 to 3": behaviour in (0, 1, 2, 3),
        "warmUpPeriodSec must be above 0, and times count below two billion": (
            behaviour not in (1, 3) or (rule["warmUpPeriodSec"] > 0 and rule["warmUpPeriodSec"] * count < 2e9)
        ),
        "maxQueueingTimeMs must be above 0": behaviour not in (2, 3) or rule["maxQueueingTimeMs"] > 0,
    }


def _fault(kind: str, rule: Rule, earlier: int) -> str | None:
    if fault := next((need for need, met in _requirements(kind, rule).items() if not met), None):
        return fault
    if kind == "quota" and earlier:
        return "an earlier quota has that name"
    if kind == "authority" and earlier:
        return "only a resource's first authority rule counts"
    if kind != "system" and earlier >= MOST_FOR_A_RESOURCE:
        return f"a resource can have {MOST_FOR_A_RESOURCE} rules of one kind"
    return None


def parse(kind: str, given: object, objections: Objections = lambda *_: ()) -> Parsed:
    """The valid rules, with their defaults filled in. Raises `MalformedRulesError`."""
    if not isinstance(given, list | tuple):
        raise MalformedRulesError(f"{kind} rules must be a list, not {given!r:.40}")
    if len(given) > MOST_RULES:
        raise MalformedRulesError(f"there can be {MOST_RULES} {kind} rules, not {len(given)}")
    parsed, seen = Parsed([], []), Counter[object]()
    for number, raw in enumerate(given, 1):
        place = f"{kind} rule {number}"
        rule = _read(kind, raw, place)
        title = rule.get("name" if kind == "quota" else "resource")
        place += f" ({title!r:.80})" if title else ""
        rivals = title, kind == "authority" and "dryRun" in rule
        if fault := next(iter(objections(place, raw, rule)), None) or _fault(kind, rule, seen[rivals]):
            parsed.notes.append(f"{place} is dropped: {fault}")
        else:
            parsed.rules.append(rule)
            seen[rivals] += 1
    return parsed


def is_dry(rule: Rule) -> bool:
    return bool(rule.get("dryRun"))


def is_shared(rule: Rule) -> bool:
    return bool(rule.get("shared") or rule.get("clusterMode"))


def system_limits(given: list[Rule], *, dry: bool = False) -> dict[str, float]:
    """The smallest of each limit that is set. As in Sentinel, a last rule that sets none turns them all off."""
    rules = [rule for rule in given if is_dry(rule) == dry]
    if rules and all(rules[-1][name] < 0 for name in SYSTEM_LIMITS):
        return {}
    values = {name: [rule[name] for rule in rules if rule[name] >= 0] for name in SYSTEM_LIMITS}
    return {name: min(limits) for name, limits in values.items() if limits}
