"""Keep the resources of one system, such as the hosts of a crawler, from crowding out the app's own."""

import os

from forkmeter import _native
from forkmeter._log import warn_once
from forkmeter._rules import worker

VARIABLE = "FORKMETER_MAX_HOSTS"
_USUAL, _LARGEST = 100, 2000
_SERIES_PER_NAME = 20  # so that a small segment is not filled either


def _most() -> int:
    text = os.environ.get(VARIABLE, "").strip()
    if text.isdecimal() and len(text) < 9 and int(text) <= _LARGEST:
        return int(text)
    if text:
        warn_once(f"ignoring {VARIABLE}: it must be a whole number from 0 to {_LARGEST}, not {text!r:.80}")
    _native.now()  # attaches
    segment = _native.attached()
    return min(_USUAL, segment.shape[0] // _SERIES_PER_NAME + 1) if segment else _USUAL


def resource(system: str, name: str) -> str:
    """Its own while the app's roster has room, and else one that it shares. A rule must not miss it for that."""
    own, shared, most = f"{system} {name}", f"{system} {_native.OVERFLOW}", _most()
    if _native.admit_to_roster(system, own, most):
        return own
    rules = worker.rules_about(own)
    if any(not rule["regex"] for rule in rules):
        return own
    is_missed = bool(rules) and any(rule not in worker.rules_about(shared) for rule in rules)
    if is_missed and _native.admit_to_roster(f"{system} under rules", own, max(most, _USUAL)):
        return own
    if rules and (segment := _native.attached()):
        segment.note(_native.TROUBLE_RULE_NOT_ENFORCED if is_missed else _native.TROUBLE_LIMITS_POOLED)
    warn_once(f"the app uses over {most} {system} resources, so the rest count as {shared!r}; see {VARIABLE}")
    return shared
