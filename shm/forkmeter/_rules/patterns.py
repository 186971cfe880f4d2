"""The expressions and wildcards with which a rule names many resources."""

import re
from collections.abc import Callable, Iterator
from fnmatch import translate

from forkmeter._rules import expressions
from forkmeter._rules.fields import Rule

Matches = Callable[[str], object]


def expression(source: str) -> Matches:
    """One with no bound cannot be loaded, but the first release may have stored it."""
    return expressions.bounded(source) or re.compile(source).fullmatch


def wildcard(source: str) -> Matches:
    """`*` is any text. Nothing else is special, since routes have brackets and question marks."""
    return re.compile(translate(re.sub(r"[?[]", r"[\g<0>]", source))).match


def of(rule: Rule) -> Iterator[tuple[str, Matches | None]]:
    """Each name that the rule gives for its resources, and what it matches if it is a pattern."""
    for name in rule.get("resources", ()):
        yield name, wildcard(name) if "*" in name else None
    if name := rule.get("resource"):
        yield name, expression(name) if rule["regex"] else None
