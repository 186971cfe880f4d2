"""Which libraries an app's live processes meter."""

from forkmeter._segment.integrations import ACTIVE, FAILED, SKIPPED, UNKNOWN
from forkmeter_collector._values import OVERFLOW, Snapshot

__all__ = ["ACTIVE", "FAILED", "SKIPPED", "UNKNOWN", "crowded_systems", "in_state"]

_LATELY_SECONDS = 3600


def in_state(snapshot: Snapshot, state: str) -> dict[str, int]:
    """In how many processes each name has that state."""
    return {name: count for (name, its), count in sorted(snapshot.integrations.items()) if its == state}


def crowded_systems(snapshot: Snapshot) -> list[str]:
    """Those, such as `http`, that have lately had more hosts or databases than names."""
    since, end = snapshot.now_ms // 1000 - _LATELY_SECONDS, f" {OVERFLOW}"
    shared = {
        row.resource for row in snapshot.series if row.last_second >= since and row.resource.endswith(end)
    }
    return sorted(resource.removesuffix(end) for resource in shared)
