"""Check an operator's rules as the workers will. No segment is touched."""

from forkmeter._rules.schema import (
    FIELDS,
    KINDS,
    SYSTEM_LIMITS,
    Parsed,
    Rule,
    check_kind,
    parse,
    system_limits,
)
from forkmeter._rules.store import check_size

__all__ = ["KINDS", "Parsed", "Rule", "check_kind", "check_size", "one_for_each_limit", "parse"]


def one_for_each_limit(system_rules: list[Rule]) -> list[Rule]:
    """The limits that the rules come to, each as a rule that sets nothing else."""
    unset = {name: FIELDS["system"][name] for name in SYSTEM_LIMITS}
    return [unset | {name: value} for name, value in system_limits(system_rules).items()]
