"""The checks behind `forkmeter doctor`. Each names a cause and its cure, and changes nothing."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from operator import itemgetter
from typing import NamedTuple

from forkmeter_collector import _host
from forkmeter_collector._apps import with_other_apps
from forkmeter_collector._errors import DamagedSegmentError, LayoutError, NoSegmentError, SegmentError
from forkmeter_collector._grouping import group
from forkmeter_collector._reader import take_snapshot
from forkmeter_collector._values import OVERFLOW, Snapshot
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


class Finding(NamedTuple):
    fact: str
    cure: str | None = None


def examine(names: Sequence[str], collector: Address, token: str | None) -> Iterator[Finding]:
    apps = names or _host.list_apps()
    if not apps:
        yield Finding(f"no app has a segment in {_host.DIRECTORY}", _NO_SEGMENT)
    snapshots = []
    for app in apps:
        try:
            snapshots.append(snapshot := take_snapshot(app))
        except SegmentError as error:
            yield Finding(with_other_apps(error), _cure_for(error, app))
        else:
            yield _table(snapshot)
            if not snapshot.switched_on:
                yield Finding(
                    f"app {app} is switched off, so it counts and limits nothing",
                    "send the collector /setSwitch?value=true with its write token",
                )
            yield from _removal_at_logout(app)
    yield _room(snapshots)
    yield from _collector(collector, token, apps, [snapshot.app for snapshot in snapshots])


def _cure_for(error: SegmentError, app: str) -> str:
    reset = f"run `forkmeter reset --app {app}` as the file's owner or root"
    if isinstance(error, NoSegmentError):
        return _NO_SEGMENT
    if isinstance(error, LayoutError):
        return "install the same release of forkmeter for the app and the collector, then restart both"
    if isinstance(error, DamagedSegmentError):
        return f"{reset}; the workers then make a new one"
    return _SHARE if _host.is_trusted(app) else f"{reset}, or give the app another name"


def _table(snapshot: Snapshot) -> Finding:
    used, limit = len(snapshot.series), snapshot.shape.max_series
    fact = f"app {snapshot.app} has {len(snapshot.lanes)} live workers and {used} of {limit} series"
    overflowing = any(series.origin == OVERFLOW for series in snapshot.series)
    if used < _NEARLY_FULL * limit and not overflowing:
        return Finding(fact)
    resources = group(snapshot, "resource")
    (resource,), count = max(zip(resources.keys, map(len, resources.members), strict=True), key=itemgetter(1))
    state = "calls are being counted under __overflow__" if overflowing else "the table is nearly full"
    return Finding(
        f"{fact}: {state}, and {resource!r} has the most series ({count})",
        "keep ids out of resources, origins and codes, or raise FORKMETER_MAX_SERIES and restart the app; "
        f"then run `forkmeter reset --app {snapshot.app}`",
    )


def _room(snapshots: Sequence[Snapshot]) -> Finding:
    cure = "enlarge it: --shm-size for Docker, an emptyDir with medium: Memory for Kubernetes, or size= for mount"
    try:
        free, needed = _host.room(snapshots)
    except OSError as error:
        return Finding(f"cannot use {_host.DIRECTORY}: {error.strerror}", "mount a tmpfs there")
    fact = (
        f"{_host.DIRECTORY} has {free / 2**20:.1f} MiB free, and segments may take {needed / 2**20:.1f} more"
    )
    return Finding(fact, f"{cure}; or lower FORKMETER_MAX_SERIES" if free < needed else None)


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
        elif line.startswith("history cannot"):
            yield Finding(f"the collector's {line}", "mend that; history carries on by itself")
