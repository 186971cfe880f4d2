"""What this process has done about each library that it has imported, told to `forkmeter doctor`."""

from forkmeter import _native
from forkmeter._segment import attach, integrations
from forkmeter._segment.integrations import ACTIVE, FAILED, SKIPPED, UNKNOWN

__all__ = ["ACTIVE", "FAILED", "SKIPPED", "UNKNOWN", "note", "states"]

_MOST = 64

states: dict[str, str] = {}
_told: tuple[dict[str, str], _native.Metric] | None = None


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
    """Only a process that records anyway says anything: an import is no reason to make a segment."""
    global _told
    if not _native.attached():
        return
    told, now = _told, states.copy()
    if told is None or told[0] != now:
        earlier, told = told, (now, integrations.gauge_for(now))
        _told = told
        if earlier:
            earlier[1]._change(0, 0, False)
            earlier[1]._stop()
    told[1]._change(0, 1, False)
