"""Which rules of one kind concern a resource."""

from collections import defaultdict

from forkmeter._rules import patterns
from forkmeter._rules.fields import Rule
from forkmeter._rules.store import Content, Identity

Identified = tuple[Rule, Identity]


class Matcher:
    """Gives the rules that name a resource, and then those with a pattern that matches it. Each comes once."""

    def __init__(self, content: Content | None) -> None:
        self._named: defaultdict[str, list[Identified]] = defaultdict(list)
        self._patterns: list[tuple[patterns.Matches, Identified]] = []
        for each in zip(content.rules or (), content.identities, strict=True) if content else ():
            rule = each[0]
            for name in rule.get("resources") or [rule["resource"]]:
                if rule.get("regex"):
                    self._patterns.append((patterns.expression(name), each))
                elif "resources" in rule and "*" in name:
                    self._patterns.append((patterns.wildcard(name), each))
                else:
                    self._named[name].append(each)

    def __call__(self, resource: str) -> list[Identified]:
        found = (
            *self._named.get(resource, ()),
            *(each for matches, each in self._patterns if matches(resource)),
        )
        return list({id(each): each for each in found}.values())
