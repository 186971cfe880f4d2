"""Every way in which a running app can be degraded: how it is recognised, what is wrong, and the cure."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from forkmeter import _native
from forkmeter._segment import complaints
from forkmeter_collector._values import Series, Snapshot

# For how long an event shows. It is long enough for a scrape and an alert's wait.
EVENT_SECONDS, REPLACEMENT_SECONDS = 300, 3600
_LOCAL_SECONDS = 60  # a host has this for a moment whenever it starts, which must not set off an alert

# Figures to go with the fault while it lasts, or "" if there are none. Otherwise None.
_Sign = Callable[[Snapshot], str | None]


class Reason(NamedTuple):
    name: str
    sign: _Sign
    fault: str
    cure: str
    wants_room: bool = False  # a full /dev/shm can be its cause


def _event(trouble: int, unit: str = "", seconds: int = EVENT_SECONDS) -> _Sign:
    def sign(snapshot: Snapshot) -> str | None:
        count, last_ns = snapshot.troubles[trouble]
        age = max(snapshot.now_ms - last_ns // 10**6, 0) // 1000
        if not last_ns or age >= seconds:
            return None
        return f"{count} {unit} so far, last {age} s ago" if unit and count else f"last {age} s ago"

    return sign


def _complaint(bit: int) -> _Sign:
    def sign(snapshot: Snapshot) -> str | None:
        count = sum(bool(lane.complaints & bit) for lane in snapshot.lanes)
        return f"in {count} of {len(snapshot.lanes)} workers" if count else None

    return sign


def _rule_not_enforced(snapshot: Snapshot) -> str | None:
    if workers := _complaint(complaints.RULES_UNSHARED)(snapshot):
        return f"rules loaded {workers} bind only those"
    return _event(_native.TROUBLE_RULE_NOT_ENFORCED)(snapshot)


def _too_many_workers(snapshot: Snapshot) -> str | None:
    workers, most = len(snapshot.lanes) - snapshot.old_workers, snapshot.shape.max_workers
    if snapshot.has_laneless_workers:
        return "those of the first release share a lane, and their calls have no ages"
    return f"{workers} against {most}" if workers > most else None


def _mixed_releases(snapshot: Snapshot) -> str | None:
    old, new = snapshot.old_workers, len(snapshot.lanes) - snapshot.old_workers
    return f"{old} old and {new} new" if new and (old or snapshot.has_laneless_workers) else None


_MORE_ROOM = "raise FORKMETER_MAX_SERIES, which sizes the segment, and restart the app"

OVERFLOW = Reason(
    "series_overflow",
    _event(_native.TROUBLE_SERIES_OVERFLOW, "calls"),
    "calls are being counted under __overflow__",
    f"keep ids out of resources, origins and codes; lower FORKMETER_RETIRE_AFTER; or {_MORE_ROOM}",
    wants_room=True,
)
PRIVATE = Reason(
    "counting_privately",
    lambda snapshot: "" if snapshot.has_private_workers else None,
    "some workers have no segment, so their calls do not show and shared limits do not bind them",
    "mend what the line from forkmeter in the app's log names; they then join and bring their counts along",
    wants_room=True,
)

REASONS = (
    OVERFLOW,
    Reason(
        "label_set_overflow",
        _event(_native.TROUBLE_LABEL_SET_OVERFLOW, "updates"),
        "updates of the app's own metrics or of the breakdown are losing their labels, or are dropped",
        f"keep ids out of their labels; lower FORKMETER_RETIRE_AFTER; or {_MORE_ROOM}",
        wants_room=True,
    ),
    Reason(
        "rule_not_enforced",
        _rule_not_enforced,
        "a rule lets through calls that it should limit",
        f"load fewer rules, or narrow their regexes; or {_MORE_ROOM}",
        wants_room=True,
    ),
    Reason(
        "limits_pooled",
        _event(_native.TROUBLE_LIMITS_POOLED),
        "callers that should each have a limit of their own share one",
        f"keep ids out of origins; or {_MORE_ROOM}",
        wants_room=True,
    ),
    Reason(
        "quota_keys_pooled",
        _event(_native.TROUBLE_KEYS_POOLED, "calls"),
        "keys that should each have a budget share one, for lack of room or because a key function fails",
        "mend the function that the app's log names; or raise FORKMETER_MAX_KEYS and restart the app",
        wants_room=True,
    ),
    Reason(
        "quota_local",
        _event(_native.TROUBLE_QUOTA_LOCAL, "calls", _LOCAL_SECONDS),
        "limits that hosts should share are held to this host's own share",
        "run the collector with --quota-store, and see what its /healthz says of the store",
    ),
    Reason(
        "windows_missing",
        _event(_native.TROUBLE_WINDOWS_MISSING),
        "some series have exact totals, but no figures for the last second and minute",
        f"keep fewer series busy at once; or {_MORE_ROOM}",
        wants_room=True,
    ),
    Reason(
        "percentiles_rough",
        _event(_native.TROUBLE_PERCENTILES_ROUGH, "values"),
        "some durations and observations count only in the classic buckets, so their percentiles are rough",
        f"keep ids out of names and labels; lower FORKMETER_RETIRE_AFTER; or {_MORE_ROOM}",
        wants_room=True,
    ),
    Reason(
        "in_flight_missing",
        _event(_native.TROUBLE_IN_FLIGHT_MISSING, "calls"),
        "some running calls are not counted as in flight",
        f"look for calls that never exit with `forkmeter workers`; or {_MORE_ROOM}",
        wants_room=True,
    ),
    Reason(
        "retiring_stalled",
        _event(_native.TROUBLE_RETIRING_STALLED),
        "a worker has held up the retiring of idle series for over a minute, so the segment may fill",
        "resume or kill the worker that is stopped, or that hangs in one of the app's slots",
    ),
    Reason(
        "too_many_workers",
        _too_many_workers,
        "there are more workers than max_workers",
        "raise FORKMETER_MAX_WORKERS and restart the app, or run fewer",
    ),
    Reason(
        "settings_ignored",
        _complaint(complaints.SETTINGS_IGNORED),
        "the segment has other settings than some workers asked for",
        "stop all workers before starting any, or run `forkmeter reset`; "
        "`forkmeter config show` has the settings in force",
    ),
    Reason(
        "segment_replaced",
        _event(_native.TROUBLE_SEGMENT_REPLACED, seconds=REPLACEMENT_SECONDS),
        "the segment was replaced: totals were carried over if it was deleted, and lost if it was damaged",
        "find what deletes or writes to files in /dev/shm, such as logind's RemoveIPC or a cleaning job; "
        "this clears after an hour",
    ),
    PRIVATE,
    Reason(
        "mixed_releases",
        _mixed_releases,
        "workers of two releases each have their own budget for a limit, so up to twice as much passes",
        "finish the upgrade, so that no worker of the first release is left",
    ),
)


def degradations(snapshot: Snapshot) -> Mapping[Reason, str]:
    """Those that last now, each with its figures."""
    return {reason: figures for reason in REASONS if (figures := reason.sign(snapshot)) is not None}


def overflowed_calls(snapshot: Snapshot) -> int:
    return snapshot.troubles[_native.TROUBLE_SERIES_OVERFLOW][0]


def overflowed_updates(snapshot: Snapshot) -> int:
    return snapshot.troubles[_native.TROUBLE_LABEL_SET_OVERFLOW][0]


def active_series(snapshot: Snapshot) -> Sequence[Series]:
    """Those that cannot give their room to others, since they are in use or were within `retire_after`."""
    since = snapshot.now_ms // 1000 - snapshot.retire_after if snapshot.retire_after else 0
    return [
        series
        for series in snapshot.series
        if (series.last_second >= since or series.in_flight) and not series.is_remainder
    ]
