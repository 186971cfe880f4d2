"""What each rule has refused, and the keys that quotas refuse most."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from forkmeter import _native
from forkmeter._rules import quota_keys, refusals, schema, store
from forkmeter._rules.quota_schema import DIGEST
from forkmeter._rules.quota_terms import rule_number
from forkmeter._segment import builtin
from forkmeter._segment.interface import SampleRow


class Refuser(NamedTuple):
    kind: str
    name: str
    is_dry: bool


class RefusedKey(NamedTuple):
    quota: str
    digest: str  # as a rule's overrides take it
    refusals: int  # at least, since it last went an hour without one
    last_second: int


class Refusals(NamedTuple):
    counts: Mapping[Refuser, int]  # with 0 for a rule in force that has refused nothing
    of_views: Mapping[str, schema.Rule]  # the quotas that views have of their own, by name


def refusers(kind: str, rules: list[schema.Rule]) -> Iterator[tuple[Refuser, schema.Rule]]:
    """System rules come to one for each limit."""
    if kind == "system":
        for is_dry in (False, True):
            for name, value in schema.system_limits(rules, dry=is_dry).items():
                yield Refuser(kind, name, is_dry), {name: value}
    else:
        for rule in rules:
            yield Refuser(kind, refusals.name_of(kind, rule), schema.is_dry(rule)), rule


def among(rows: Mapping[bytes, list[SampleRow]], rules: Mapping[str, store.Content]) -> Refusals:
    counts, of_views = Counter[Refuser](), {}
    for kind, content in rules.items():
        counts.update({refuser: 0 for refuser, _ in refusers(kind, content.rules or [])})
    totals = builtin.totals_in(rows.get(refusals.DESCRIPTOR, []), refusals.LABELS, 1)
    for (kind, name, dry, of_view), (count,) in totals.items():
        counts[Refuser(kind, name, dry == "true")] += int(count)
        if rule := refusals.view_rule(of_view):
            of_views[rule["name"]] = rule
    return Refusals(counts, of_views)


def refused_keys(rows: Iterable[tuple[int, int, int, int]], names: Iterable[str]) -> list[RefusedKey]:
    """Of the named quotas, the most refused first."""
    by_number = {rule_number(name): name for name in names}
    keys = (
        RefusedKey(by_number[number], f"{DIGEST}{digest:016x}", count, second)
        for number, digest, count, second in rows
        if number in by_number
    )
    return sorted(keys, key=lambda key: -key.refusals)


def digest_of(key: str) -> str:
    return f"{DIGEST}{_native.key_digest(key):016x}"


def digest_of_address(address: str, ipv6_prefix: int) -> str | None:
    key = quota_keys.address_key(address, ipv6_prefix)
    return key and digest_of(key)
