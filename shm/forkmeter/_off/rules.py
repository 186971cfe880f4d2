"""Rules are checked as they would be in production, and then forgotten."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

from forkmeter._rules import schema, vetting, worker


@functools.wraps(worker.load_rules, assigned=["__doc__"])
def load_rules(kind: str, rules: Iterable[Mapping[str, Any]]) -> list[str]:
    return vetting.vet_and_log(schema.check_kind(kind), rules).faults
