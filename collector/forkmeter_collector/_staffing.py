"""How many workers an app has, and whether it is down. `forkmeter._serving.roles` tells the roles."""

from forkmeter._segment.complaints import IS_NO_WORKER, SERVES
from forkmeter_collector._values import Lane, Snapshot


def is_worker(lane: Lane) -> bool:
    return not lane.complaints & IS_NO_WORKER


def count_workers(snapshot: Snapshot) -> int:
    return sum(map(is_worker, snapshot.lanes))


def live_versions(snapshot: Snapshot) -> list[str]:
    workers = {lane.number for lane in snapshot.lanes if is_worker(lane)}
    return sorted({version for lane, version in snapshot.versions.items() if lane in workers})


def is_down(snapshot: Snapshot, *, has_inbound: bool = False) -> bool:
    """Whether it is a server, and nothing is left to serve. An app that never took an inbound call is a script."""
    if snapshot.has_private_workers or snapshot.has_laneless_workers or snapshot.old_workers:
        return False
    if snapshot.listening.has_enlisted:
        return not any(lane.complaints & SERVES for lane in snapshot.lanes)
    # Its workers are known only by their calls, so any live process may be one that is waiting for its first.
    has_inbound = has_inbound or (
        snapshot.tally.has_inbound if snapshot.tally else any(each.inbound for each in snapshot.series)
    )
    return not count_workers(snapshot) and has_inbound
