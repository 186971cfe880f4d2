"""Warn of a rule on a resource whose requests the first release counted there, and this one under their routes."""

from forkmeter import _native
from forkmeter._rules.planner import Planner

_MOST_NAMES = 100  # a root path is part of a name, and may come from a client

names: dict[str, str] = {}  # each old name, with the first new one that was seen for it


def note(old: str, new: str) -> None:
    if old not in names and old != new and len(names) < _MOST_NAMES:
        names[old] = new
        _native.refresh()


def warnings(planner: Planner) -> list[str]:
    return [
        f"a rule on {old!r} no longer matches the requests that now count under their routes, such as {new!r}; "
        "move it to those, or keep one name with the middleware's option `resource`"
        for old, new in list(names.items())
        if old in planner.related
        or any(rule not in rules_on(new) for rules_on in planner.matchers.values() for rule in rules_on(old))
    ]
