"""The live workers and their calls in flight, as JSON and as a table."""

from typing import Any

from forkmeter_collector._running import running_calls
from forkmeter_collector._staffing import is_worker
from forkmeter_collector._values import Snapshot
from forkmeter_collector._workers import Usage, worker_usage
from forkmeter_exporter._text import table


def workers_json(snapshot: Snapshot) -> list[dict[str, Any]]:
    """The worker with the oldest call first."""
    usage = {each.lane: each for each in worker_usage(snapshot)}
    lanes = sorted(running_calls(snapshot), key=lambda pair: -pair[1][0].age_seconds if pair[1] else 1)
    return [
        {
            **usage.get(lane.number, Usage(lane.number, None, None, None))._asdict(),
            "pid": lane.pid,
            "in_flight": max(lane.in_flight, len(calls)),
            "calls": [
                {
                    "age_seconds": age,
                    "resource": series.resource,
                    "inbound": series.inbound,
                    "origin": series.origin,
                    "request_code": series.request_code,
                    "context": series.context,
                }
                for series, age in calls
            ],
        }
        for lane, calls in lanes
        if calls or is_worker(lane)
    ]


def workers_table(workers: list[dict[str, Any]]) -> str:
    rows: list[list[object]] = []
    for worker in workers:
        start = [worker["lane"], worker["pid"]]
        for call in worker["calls"]:
            names = (call[name] or "-" for name in ("resource", "origin", "request_code"))
            rows.append([*start, f"{call['age_seconds']:.3f}s", *names])
        if unlisted := worker["in_flight"] - len(worker["calls"]):
            rows.append([*start, "-", f"({unlisted} more)", "-", "-"])
        elif not worker["calls"]:
            rows.append([*start, "idle", "-", "-", "-"])
    if not rows:
        return "no live worker has recorded a call\n"
    return table(dict.fromkeys(("lane", "pid", "age", "resource", "origin", "code"), 0), rows)
