"""Check an operator's rules as the workers will. No segment is touched."""

from forkmeter._rules.advice import title, warnings
from forkmeter._rules.quota_schema import rates
from forkmeter._rules.schema import (
    FIELDS,
    KINDS,
    SYSTEM_LIMITS,
    Rule,
    check_kind,
    is_dry,
    parse,
    system_limits,
)
from forkmeter._rules.vetting import Vetted, vet

__all__ = [
    "FIELDS", "KINDS", "SYSTEM_LIMITS", "Rule", "Vetted", "check_kind", "one_for_each_limit", "parse", "rates",
    "title", "vet", "warnings",
]  # fmt: skip


def one_for_each_limit(system_rules: list[Rule]) -> list[Rule]:
    """The limits that the rules come to, each as a rule that sets nothing else, with the id of the one that set it."""
    unset = {name: FIELDS["system"][name] for name in SYSTEM_LIMITS}
    return [
        next(rule for rule in system_rules if (rule[name], is_dry(rule)) == (value, dry))
        | unset
        | {name: value}
        for dry in (False, True)
        for name, value in system_limits(system_rules, dry=dry).items()
    ]
