"""The app's state and saturation, as the head of every frame and as the one row of a view."""

from forkmeter_collector import _durations
from forkmeter_collector._backlog import Kernel
from forkmeter_collector._health import degradations
from forkmeter_collector._recent.steps import load_in, seconds_in
from forkmeter_collector._running import oldest_calls
from forkmeter_collector._staffing import count_workers
from forkmeter_exporter._top.table import Row, duration, per_second, percent, span
from forkmeter_exporter._top.window import Window


def app_row(window: Window) -> Row:
    now, load, seconds = window.after, load_in(window.steps), seconds_in(window.steps)
    taken, queued = load.requests.percentiles, _durations.percentiles(_durations.unpack(load.queue_times))
    queues = Kernel().backlog(now.listening).queues
    return {
        "app": now.app,
        "state": ", ".join(window.states),
        "workers": count_workers(now),
        "in_flight": sum(lane.in_flight for lane in now.lanes),
        "oldest_seconds": max(oldest_calls(now).values(), default=None),
        "calls_per_second": per_second(load.requests.calls, seconds),
        "errors_per_second": per_second(load.requests.errors, seconds),
        "abandoned_per_second": per_second(load.requests.abandoned, seconds),
        "blocked_per_second": per_second(load.requests.blocked, seconds),
        "p50_ms": taken.p50_ms,
        "p95_ms": taken.p95_ms,
        "p99_ms": taken.p99_ms,
        "utilisation": load.utilisation,
        "queue_p50_ms": queued.p50_ms,
        "queue_p95_ms": queued.p95_ms,
        "queue_p99_ms": queued.p99_ms,
        "listen_backlog": sum(queue.waiting for queue in queues) if queues else None,
    }


def head_lines(window: Window) -> tuple[str, str]:
    """What is not known is left out."""
    now, row = window.after, app_row(window)
    states = [] if now.switched_on else ["SWITCHED OFF"]
    states += [state if state == "fine" else state.upper() for state in window.states if state != "degraded"]
    if lasting := degradations(now):
        states.append(f"DEGRADED ({', '.join(reason.name for reason in lasting)}; see forkmeter doctor)")
    oldest = "" if row["oldest_seconds"] is None else f" (oldest {span(row['oldest_seconds'])})"
    work = f"{row['workers']} workers", f"{row['in_flight']} in flight{oldest}"
    saturation = ", ".join(
        f"{name} {show(row[key])}"
        for name, key, show in (
            ("busy", "utilisation", percent),
            ("queue p95", "queue_p95_ms", duration),
            ("backlog", "listen_backlog", "{}".format),
        )
        if row[key] is not None
    )
    covered = f"figures over {(now.now_ms - window.before.now_ms) / 1000:.1f} s"
    return f"{now.app}: {', '.join((*states, *work))}", "; ".join(filter(None, (saturation, covered)))
