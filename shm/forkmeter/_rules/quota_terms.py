"""Quotas, and Sentinel's rules in cluster mode, in the form that the C core spends them.

A quota's budget follows its name, its period and its key. So it outlasts a deploy, and any other change to the rule.
"""

import math
import struct
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from forkmeter import _native
from forkmeter._rules import patterns, quota_keys, quota_schema, schema
from forkmeter._rules.fields import Rule
from forkmeter._rules.quota_schema import DIGEST, EXEMPT, Rate
from forkmeter._rules.store import digest


class Terms(NamedTuple):
    limits: bytes  # each a `struct fm_limit`; empty for a key that is exempt
    overrides: dict[int, bytes]  # by a key's digest
    reach: int
    rule: int = 0  # under which its refused keys are noted, if they are
    is_dry: bool = False
    find: quota_keys.Find | None = None  # asked for a call that has a request
    finds_always: bool = False  # or for every call


def rule_number(name: str) -> int:
    return digest("quota", name) % 2**32


def _packed(name: object, rates: Iterable[Rate]) -> bytes:
    return b"".join(struct.pack("QII", digest(name, rate.seconds), *rate) for rate in rates)


class Quota:
    def __init__(self, rule: Rule) -> None:
        def packed(limit: str) -> bytes:
            return _packed(
                (rule["name"], rule["dryRun"]), [] if limit == EXEMPT else quota_schema.rates(limit)
            )

        self.rule = rule
        overrides = {name: packed(limit) for name, limit in rule.get("overrides", {}).items()}
        by_key = {
            int(name.removeprefix(DIGEST), 16): overrides.pop(name)
            for name in list(overrides)
            if name.startswith(DIGEST)
        }
        reach = _native.REACH_FLEET if rule["shared"] else _native.REACH_HOST
        self._terms = Terms(packed(rule["limit"]), by_key, reach, rule_number(rule["name"]), rule["dryRun"])
        self._finder = quota_keys.finder(rule, self._terms.limits, overrides)

    def takes(self, method: int | str) -> bool:
        methods = self.rule.get("methods")
        spelt = str(method).upper()
        return not methods or spelt in methods or (spelt == "HEAD" and "GET" in methods)

    def terms(self, origin: str = "", *, needs_key: bool = False) -> Terms:
        finds_always = needs_key or self.rule.get("key") in ("ip", "origin")
        return self._terms._replace(find=self._finder(origin, needs_key), finds_always=finds_always)

    def needs_key(self, resource: str, inbound: bool) -> bool:
        """`*` is written for requests, and must not put all the app's queries and tasks on one budget."""
        if inbound and self.rule.get("key", "origin") == "origin":
            return False
        names = self.rule["resources"]
        is_named = any(patterns.wildcard(each)(resource) for each in names if not each.startswith("*"))
        return not is_named and any(each.startswith("*") for each in names)


def _calls(count: float) -> int:
    return min(math.floor(count), _native.LARGEST_LIMIT)


def of_cluster_rule(kind: str, rule: Rule, *scope: object) -> Terms:
    """`scope` tells apart the budgets of one rule, such as those of the resources that its expression matches."""
    name = (
        kind,
        rule["resource"],
        rule["limitApp"],
        rule.get("paramIdx"),
        rule["count"],
        schema.is_dry(rule),
        *scope,
    )

    def packed(count: float) -> bytes:
        return _packed(name, [Rate(_calls(count), rule.get("durationInSec", 1))])

    own: Mapping[str, float] = schema.value_limits(rule.get("paramFlowItemList", []))
    is_for_each = rule.get("clusterConfig", {}).get("thresholdType") == schema.FOR_EACH_HOST
    return Terms(
        packed(rule["count"]),
        {_native.key_digest(value): packed(count) for value, count in own.items()},
        _native.REACH_EACH_HOST if is_for_each else _native.REACH_FLEET,
        is_dry=schema.is_dry(rule),
    )
