"""Count calls in memory that all the workers of a pre-fork server share.

Recording waits for no other process, starts no thread, and raises only `Blocked`, or
`TypeError` or `ValueError` for a wrong argument.
"""

from forkmeter._calls.metered import metered
from forkmeter._errors import Blocked
from forkmeter._native import Entry, context, entry
from forkmeter._rules.slots import Call, add_slot, slots
from forkmeter._rules.worker import load_rules
from forkmeter._segment.attach import configure

__all__ = [
    "Blocked",
    "Call",
    "Entry",
    "add_slot",
    "configure",
    "context",
    "entry",
    "load_rules",
    "metered",
    "slots",
]
