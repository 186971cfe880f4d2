"""Rules are checked as they would be in production, and then forgotten."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

from forkmeter._log import warn
from forkmeter._rules import schema, store, worker


@functools.wraps(worker.load_rules, assigned=["__doc__"])
def load_rules(kind: str, rules: Iterable[Mapping[str, Any]]) -> list[str]:
    kind = schema.check_kind(kind)
    is_list = isinstance(rules, Iterable) and not isinstance(rules, Mapping | str | bytes)
    parsed = schema.parse(kind, list(rules) if is_list else rules)
    store.check_size(kind, parsed.rules)
    for note in parsed.notes:
        warn(note)
    return parsed.notes
