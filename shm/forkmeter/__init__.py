"""Count calls in memory that all the workers of a pre-fork server share.

Recording waits for no other process, starts no thread, and raises only `Blocked`, or
`TypeError` or `ValueError` for a wrong argument.

PYTEST_DONT_REWRITE, or pytest would warn whenever this was imported before it loads our plugin.
"""

from forkmeter import _switch

if not _switch.ENABLED:
    from forkmeter._off import stand_in as _stand_in

    _stand_in()

from forkmeter._calls import tracing as _tracing  # noqa: F401 (it sets a hook)
from forkmeter._calls.metered import metered
from forkmeter._dependencies import meter_dependencies
from forkmeter._errors import Blocked
from forkmeter._native import Entry, context, entry
from forkmeter._rules.slots import Call, add_slot, slots
from forkmeter._segment.attach import configure
from forkmeter._serving import roles as _roles  # noqa: F401 (it sets a hook)

if _switch.ENABLED:
    from forkmeter._rules.worker import load_rules
else:
    from forkmeter._off.rules import load_rules

__all__ = [
    "Blocked",
    "Call",
    "Entry",
    "add_slot",
    "configure",
    "context",
    "entry",
    "load_rules",
    "meter_dependencies",
    "metered",
    "slots",
]
