"""The count of what each rule has refused, or would have."""

import json
from collections.abc import Callable
from functools import lru_cache

from forkmeter import _native, _switch
from forkmeter._rules import schema
from forkmeter._rules.fields import Rule
from forkmeter._segment import builtin

# By kind, rule, "true" for a dry run, and the JSON of a view's own quota, which is in no document.
DESCRIPTOR = builtin.PREFIX + b"refusals"
LABELS = 4

_LONGEST_NAME = 200


class _Stored(_native.Metric):
    inc: Callable[[float], object]


def name_of(kind: str, rule: Rule) -> str:
    """One that stays when other rules come and go. A system rule is given as one of its limits."""
    if kind == "system":
        return next(iter(rule))
    callers = rule.get("limitApp", "default") if kind == "flow" else "default"
    name = rule.get("name") or rule["resource"] + ("" if callers == "default" else f" from {callers}")
    return str(name)[:_LONGEST_NAME].encode(errors="backslashreplace").decode()


@lru_cache(maxsize=1024)
def counter(kind: str, name: str, is_dry: bool, of_view: str = "") -> Callable[[float], object]:
    stored, dry = _Stored(), "true" if is_dry else "false"
    key, overflow_key = (
        json.dumps(labels).encode()
        for labels in ((kind, name, dry, of_view), (kind, _native.OVERFLOW, dry, ""))
    )
    stored._describe(DESCRIPTOR, key, overflow_key, _native.SHARING_TOGETHER, 1, False, False, ())
    return stored.inc


def view_rule(label: str) -> Rule | None:
    """The quota that a row's last label has, if any."""
    try:
        return next(iter(schema.parse("quota", [json.loads(label)]).rules), None)
    except (ValueError, RecursionError):
        return None


def count(kind: str, rule: Rule, is_dry: bool, amount: int) -> None:
    counter(kind, name_of(kind, rule), is_dry)(amount)


if _switch.ENABLED:
    _native.add_fast_methods(_Stored, "counter")
