"""The checks behind `forkmeter doctor`. Each names a cause and its cure, and changes nothing."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from typing import NamedTuple

from forkmeter_collector import _health, _host, _integrations
from forkmeter_collector._apps import with_other_apps
from forkmeter_collector._backlog import Kernel
from forkmeter_collector._errors import DamagedSegmentError, LayoutError, NoSegmentError, SegmentError
from forkmeter_collector._reach import Seen
from forkmeter_collector._reader import take_snapshot
from forkmeter_collector._rules import warnings
from forkmeter_collector._staffing import count_workers, is_down
from forkmeter_collector._values import Series, Snapshot
from forkmeter_exporter._address import Address

_NEARLY_FULL = 0.8

_NO_SEGMENT = (
    "send the app a request, since a segment is made by the first call. If it has had one, compare its "
    "FORKMETER_APP, read its log for lines from forkmeter, and see that it shares this /dev/shm"
)
_SHARE = (
    "set FORKMETER_GROUP for the app to a group that both its user and the collector's are in, and restart "
    "it; or run the collector as the app's user"
)
_ENLARGE = "--shm-size for Docker, an emptyDir with medium: Memory for Kubernetes, or size= for mount"


class Finding(NamedTuple):
    fact: str
    cure: str | None = None


def examine(names: Sequence[str], collector: Address, token: str | None) -> Iterator[Finding]:
    apps = names or _host.list_apps()
    if not apps:
        yield Finding(f"no app has a segment in {_host.DIRECTORY}", _NO_SEGMENT)
    snapshots: list[Snapshot] = []
    for app in apps:
        snapshot, findings = examine_app(app)
        snapshots += filter(None, [snapshot])
        yield from findings
    yield _room(snapshots)
    yield from _collector(collector, token, apps, [snapshot.app for snapshot in snapshots])


def examine_app(app: str) -> tuple[Snapshot | None, Sequence[Finding]]:
    try:
        snapshot = take_snapshot(app)
    except SegmentError as error:
        private = [_degraded(app, _health.PRIVATE, "")] if _host.has_private_workers(app) else []
        return None, [Finding(with_other_apps(error), _cure_for(error, app)), *private]
    findings = [_table(snapshot), *_serving(snapshot), *_metered(snapshot), *_rules(snapshot)]
    for reason, figures in _health.degradations(snapshot).items():
        blame = _to_blame(_health.active_series(snapshot)) if reason is _health.OVERFLOW else ""
        findings.append(_degraded(app, reason, figures + blame))
    if not snapshot.switched_on:
        findings.append(
            Finding(
                f"app {app} is switched off, so it counts and limits nothing",
                "send the collector /setSwitch?value=true with its write token",
            )
        )
    return snapshot, [*findings, *_removal_at_logout(app)]


def _cure_for(error: SegmentError, app: str) -> str:
    reset = f"run `forkmeter reset --app {app}` as the file's owner or root"
    if isinstance(error, NoSegmentError):
        return _NO_SEGMENT
    if isinstance(error, LayoutError):
        return "install the same release of forkmeter for the app and the collector, then restart both"
    if isinstance(error, DamagedSegmentError):
        return f"{reset}; the workers then make a new one"
    return _SHARE if _host.is_trusted(app) else f"{reset}, or give the app another name"


def _to_blame(active: Sequence[Series]) -> str:
    most = Counter(series.resource for series in active).most_common(1)
    return "".join(f", and {resource!r} has the most series ({count})" for resource, count in most)


def _table(snapshot: Snapshot) -> Finding:
    """Idle series give way to new ones, so only the active ones can fill the table."""
    active, limit = _health.active_series(snapshot), snapshot.shape.max_series
    used = sum(not series.is_remainder for series in snapshot.series)
    fact = f"app {snapshot.app} has {count_workers(snapshot)} live workers and {used} of {limit} series"
    if used > len(active):
        fact += f", of which {used - len(active)} are idle"
    if len(active) < _NEARLY_FULL * limit:
        return Finding(fact)
    return Finding(f"{fact}: the table is nearly full{_to_blame(active)}", _health.OVERFLOW.cure)


def _serving(snapshot: Snapshot) -> Iterator[Finding]:
    app = snapshot.app
    if is_down(snapshot):
        yield Finding(
            f"app {app} is down: no live worker serves it",
            f"start it; or, if it is gone for good, run `forkmeter reset --app {app}`",
        )
    queues, trouble = Kernel().backlog(snapshot.listening)
    for address, waiting, limit in queues:
        yield Finding(f"app {app} listens on {address}, where {waiting} of at most {limit} connections wait")
    if trouble:
        yield Finding(f"cannot read the listen backlog of app {app}: {trouble[0]}", trouble[1])


def _metered(snapshot: Snapshot) -> Iterator[Finding]:
    app, processes = f"app {snapshot.app}", len(snapshot.lanes)

    def listed(state: str) -> str:
        return ", ".join(
            name if count >= processes else f"{name} (in {count} of {processes} processes)"
            for name, count in _integrations.in_state(snapshot, state).items()
        )

    if names := listed(_integrations.ACTIVE):
        yield Finding(f"{app} has these integrations active: {names}")
    elif processes:
        yield Finding(f"{app} has no integration active, and counts only what its own code meters")
    if names := listed(_integrations.SKIPPED):
        yield Finding(f"{app} skips, as it was told to: {names}")
    if names := listed(_integrations.FAILED):
        yield Finding(
            f"{app} could not meter: {names}",
            "read the line from forkmeter in the app's log, and upgrade the library or forkmeter; "
            "or name it in FORKMETER_SKIP",
        )
    if names := listed(_integrations.UNKNOWN):
        yield Finding(
            f"{app} has names in FORKMETER_SKIP that are no integration's: {names}",
            "correct them; the line from forkmeter in the app's log lists the names",
        )
    for system in _integrations.crowded_systems(snapshot):
        yield Finding(
            f"{app} is at its cap on {system} resources, and counts the rest as {system} __overflow__"
        )


def _rules(snapshot: Snapshot) -> Iterator[Finding]:
    """A rule whose resource has merely not been called yet is no problem."""
    seen, app = Seen(snapshot.series), f"in app {snapshot.app}"
    for kind, content in snapshot.rules.items():
        for text, is_mistake in seen.misses(kind, content.rules or []):
            yield Finding(f"{app}, {text}", "correct the rule, and load it again" if is_mistake else None)
        for text in warnings(kind, content.rules or []):
            yield Finding(f"{app}, {text}")


def _degraded(app: str, reason: _health.Reason, figures: str) -> Finding:
    fact = f"app {app} is degraded by {reason.name}: {reason.fault}{figures and '; '}{figures}"
    if reason.wants_room and _host.is_full():
        return Finding(fact, f"{_host.DIRECTORY} is full, so clear it out or enlarge it: {_ENLARGE}")
    return Finding(fact, reason.cure)


def _room(snapshots: Sequence[Snapshot]) -> Finding:
    try:
        free, needed = _host.room(snapshots)
    except OSError as error:
        return Finding(f"cannot use {_host.DIRECTORY}: {error.strerror}", "mount a tmpfs there")
    fact = (
        f"{_host.DIRECTORY} has {free / 2**20:.1f} MiB free, and segments may take {needed / 2**20:.1f} more"
    )
    return Finding(fact, f"enlarge it: {_ENLARGE}; or lower FORKMETER_MAX_SERIES" if free < needed else None)


def _removal_at_logout(app: str) -> Iterator[Finding]:
    if user := _host.removed_at_logout_of(app):
        yield Finding(
            f"logind's RemoveIPC is on, so the segment of {app} is deleted whenever user {user} logs out",
            f"run the app as a system user, run `loginctl enable-linger {user}`, or set RemoveIPC=no "
            "in /etc/systemd/logind.conf",
        )


def _collector(
    address: Address, token: str | None, examined: Sequence[str], readable: Sequence[str]
) -> Iterator[Finding]:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address.host, address.host)
    try:
        with closing(HTTPConnection(host, address.port, timeout=5)) as connection:
            connection.request(
                "GET", "/healthz", headers={"Authorization": f"Bearer {token}"} if token else {}
            )
            lines = connection.getresponse().read(2**20).decode(errors="replace").splitlines()
    except (OSError, HTTPException, UnicodeError):
        lines = []
    if lines[:1] != ["ok"]:
        yield Finding(
            f"no collector answers on {address}",
            "run `systemctl start forkmeter` or `forkmeter collect`; if it listens elsewhere, give --listen",
        )
        return
    yield Finding(f"a collector answers on {address}")
    for line in lines[1:]:
        if line.startswith(tuple(f"skipping app {app}:" for app in readable)):
            cure = (
                _SHARE
                if "Permission denied" in line
                else "give it the app's /dev/shm and release of forkmeter"
            )
            yield Finding(f"the collector is {line}", cure)
        elif (absent := re.match(r"skipping app (\S+): .* has recorded nothing", line)) and absent[
            1
        ] not in examined:
            yield Finding(f"the collector is {line}", "compare its --app or FORKMETER_APP with the app's")
        elif line.startswith(tuple(f"cannot read the listen backlog of app {app}:" for app in examined)):
            fact, _, cure = line.partition("; ")
            yield Finding(f"the collector {fact}", cure)
        elif line.startswith("history cannot"):
            yield Finding(f"the collector's {line}", "mend that; history carries on by itself")
