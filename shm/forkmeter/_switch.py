"""Whether forkmeter is on in this process. It is decided once, when the package is first imported."""

import os
import sys

from forkmeter._log import warn

# By the platform, and not by looking for the C core: on Linux a missing one must stay an error.
HAS_CORE: bool = sys.platform == "linux"

_ON, _OFF = ("", "1", "true", "yes", "on"), ("0", "false", "no", "off")
_SAID = "_FORKMETER_SAID_OFF"  # inherited, so that a server's reloader and workers do not say it again


def _why_off() -> str:
    text = os.environ.get("FORKMETER_ENABLED", "").strip()
    if HAS_CORE:
        if text.lower() in _OFF:
            return f"FORKMETER_ENABLED is {text}"
        if text.lower() not in _ON:
            warn(f"ignoring FORKMETER_ENABLED: it must be 1 or 0, not {text!r:.80}; forkmeter stays on")
        return ""
    reason = f"it needs Linux, and this is {sys.platform}"
    if text.lower() not in _OFF and _SAID not in os.environ:
        os.environ[_SAID] = "1"
        warn(
            f"switched off, because {reason}; nothing is recorded and no rule refuses a call "
            "(FORKMETER_ENABLED=0 hides this line)"
        )
    return reason


WHY_OFF: str = _why_off()  # completes "forkmeter is switched off, because ..."; empty when it is on
ENABLED: bool = not WHY_OFF
