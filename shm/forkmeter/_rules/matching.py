"""Which rules of one kind concern a resource."""

from collections import defaultdict

from forkmeter._rules import patterns, spellings
from forkmeter._rules.fields import Rule
from forkmeter._rules.store import Content, Identity

Identified = tuple[Rule, Identity]


class Matcher:
    """Gives the rules that name a resource, and then those with a pattern that matches it. Each comes once."""

    def __init__(self, content: Content | None) -> None:
        self._named: defaultdict[str, list[Identified]] = defaultdict(list)
        self._patterns: list[tuple[str, patterns.Matches, Identified]] = []
        for each in zip(content.rules or (), content.identities, strict=True) if content else ():
            for name, matches in patterns.of(each[0]):
                if matches is None:
                    self._named[name].append(each)
                else:
                    start = spellings.literal_start(name) if each[0].get("regex") else name.partition("*")[0]
                    self._patterns.append((start, matches, each))

    def __call__(self, resource: str) -> list[Identified]:
        found = (
            *(each for name in spellings.names_for(resource, self._named) for each in self._named[name]),
            *(
                each
                for start, matches, each in self._patterns
                if spellings.covered_as(resource, start, matches)
            ),
        )
        return list({id(each): each for each in found}.values())


def counted_as(rule: Rule, resource: str) -> str:
    """The resource under which one of Sentinel's rules keeps its state, which is one for all of a route's spellings."""
    name: str = rule["resource"]
    if not rule["regex"]:
        return name
    if resource not in spellings.known:
        return resource
    return (
        spellings.covered_as(resource, spellings.literal_start(name), patterns.expression(name)) or resource
    )
