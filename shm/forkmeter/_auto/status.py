"""What this process has done about each library that it has imported, told to `forkmeter doctor`."""

from forkmeter._segment import attach, integrations
from forkmeter._segment.integrations import ACTIVE, FAILED, SKIPPED, UNKNOWN

__all__ = ["ACTIVE", "FAILED", "SKIPPED", "UNKNOWN", "note", "states"]

_MOST = 64

states: dict[str, str] = {}


def note(name: str, state: str) -> None:
    """A library may come in several modules. What has been metered stays so, and a failure is not forgotten."""
    before = states.get(name)
    if before in (state, FAILED) or (before, state) == (ACTIVE, SKIPPED) or len(states) >= _MOST:
        return
    states[name] = state
    if _tell not in attach.upon_use:
        attach.upon_use.append(_tell)
    _tell()


def _tell() -> None:
    integrations.announce(states.copy())
