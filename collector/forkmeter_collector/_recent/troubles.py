"""What is wrong with an app now. Each threshold is here, and docs/page.md states them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from forkmeter_collector import _durations
from forkmeter_collector._backlog import Kernel
from forkmeter_collector._health import degradations
from forkmeter_collector._limits import breakers
from forkmeter_collector._recent import steps as stepped
from forkmeter_collector._recent.figures import Figures, Place
from forkmeter_collector._recent.steps import Load, Step
from forkmeter_collector._running import running_calls
from forkmeter_collector._staffing import count_workers
from forkmeter_collector._values import Snapshot

NOW_MS = 60_000

_FAILING_SHARE, _FEWEST_FAILURES = 0.05, 3
_STUCK_SECONDS, _STUCK_TIMES_P99 = 10, 5
_SLOWER_TIMES, _SLOWER_SECONDS, _FEWEST_CALLS = 2, 0.01, 10
_STRETCH_MS = 15_000
_BUSY, _LONG_QUEUE_MS = 0.9, 500

# The worst first.
KINDS = ("stuck", "failing", "open", "abandoned", "slower", "refusing")


class Trouble(NamedTuple):
    """Its figure is the oldest call's age, the share that failed, how many times slower, or a number of calls."""

    kind: str
    figure: float = 0


class Troubles(NamedTuple):
    states: Sequence[str]  # the worst first, or only "fine"
    by_place: Mapping[Place, Sequence[Trouble]]
    in_flight: Mapping[Place, tuple[int, float]]  # with the age of the oldest
    load: Load  # of the last minute
    seconds: float  # that it covers
    waiting: int  # connections in the listen backlog


def _in_flight(now: Snapshot) -> dict[Place, tuple[int, float]]:
    found: dict[Place, tuple[int, float]] = {}
    for _, calls in running_calls(now):
        for series, age in calls:
            count, oldest = found.get(place := Place(series.resource, series.inbound), (0, 0))
            found[place] = count + 1, max(oldest, age)
    return found


def _stuck(
    steps: Sequence[Step], in_flight: Mapping[Place, tuple[int, float]]
) -> Iterator[tuple[Place, Trouble]]:
    """A stream or an export that often takes long is not stuck."""
    old = {place: age for place, (_, age) in in_flight.items() if age >= _STUCK_SECONDS}
    usual = stepped.by_place(steps) if old else {}
    for place, age in old.items():
        figures = usual.get(place, Figures())
        mean = figures.seconds / max(
            figures.calls, 1
        )  # all that is known of the time before the first reading
        if age >= _STUCK_TIMES_P99 * max((figures.percentiles.p99_ms or 0) / 1000, mean):
            yield place, Trouble("stuck", age)


def _slower(steps: Sequence[Step]) -> Iterator[tuple[Place, Trouble]]:
    """The latest calls against a quick stretch of the earlier ones, so that it goes on showing for some minutes."""
    means = defaultdict[Place, list[tuple[int, float]]](list)
    pending: dict[Place, tuple[int, float]] = {}
    end_ms = steps[-1].end_ms if steps else 0
    for at, step in reversed(list(enumerate(steps))):
        for (place, *_), figures in step.series.items():
            calls, seconds = pending.get(place, (0, 0))
            pending[place] = calls + figures.calls, seconds + figures.seconds
        if not at or end_ms - step.start_ms >= _STRETCH_MS:
            end_ms = step.start_ms
            for place in [place for place, (calls, _) in pending.items() if calls >= _FEWEST_CALLS]:
                calls, seconds = pending.pop(place)
                means[place].append((step.end_ms, seconds / calls))
    for place, ((reaches_ms, latest), *earlier) in means.items():
        usual = sorted(mean for _, mean in earlier)[len(earlier) // 4] if earlier else 0
        is_now = reaches_ms > steps[-1].end_ms - 2 * NOW_MS
        if usual and is_now and latest >= max(_SLOWER_TIMES * usual, usual + _SLOWER_SECONDS):
            yield place, Trouble("slower", latest / usual)


def _failing_or_refusing(minute: Sequence[Step]) -> Iterator[tuple[Place, Trouble]]:
    for place, figures in stepped.by_place(minute).items():
        failed, ended = figures.errors + figures.abandoned, figures.calls + figures.abandoned
        if failed >= max(_FEWEST_FAILURES, _FAILING_SHARE * ended):
            yield place, Trouble("failing", min(failed / max(ended, 1), 1))
        elif figures.abandoned:
            yield place, Trouble("abandoned", figures.abandoned)
        if figures.blocked:
            yield place, Trouble("refusing", figures.blocked)


def _is_saturated(load: Load, now: Snapshot, waiting: int) -> bool:
    """A threaded or async worker is busy as soon as it has one request, so then requests must be seen to wait."""
    queued_ms = _durations.percentiles(_durations.unpack(load.queue_times)).p95_ms or 0
    one_at_a_time = load.requests.seconds <= 1.05 * load.worker_seconds
    is_full = (load.utilisation or 0) >= _BUSY and (one_at_a_time or waiting > 0)
    return queued_ms >= _LONG_QUEUE_MS or is_full or waiting > 2 * max(count_workers(now), 1)


def found_in(steps: Sequence[Step], now: Snapshot, is_down: bool) -> Troubles:
    minute, in_flight = stepped.since(steps, now.now_ms - NOW_MS), _in_flight(now)
    opened = {
        (Place(resource, inbound), Trouble("open"))
        for resource, _, state in breakers(now)
        for inbound in (False, True)
        if state
    }
    by_place = defaultdict[Place, list[Trouble]](list)
    found = *_stuck(steps, in_flight), *_failing_or_refusing(minute), *opened, *_slower(steps)
    for place, trouble in sorted(found, key=lambda each: KINDS.index(each[1].kind)):
        by_place[place].append(trouble)
    kinds = {trouble.kind for place, trouble in found if place.inbound or trouble.kind == "stuck"}
    load = stepped.load_in(minute)
    waiting = sum(queue.waiting for queue in Kernel().backlog(now.listening).queues)
    states = {
        "down": is_down,
        "stuck": "stuck" in kinds,
        "failing": bool(kinds & {"failing", "open"}),
        "saturated": not is_down and _is_saturated(load, now, waiting),
        "degraded": bool(degradations(now)) or not now.switched_on,
    }
    names = [name for name, holds in states.items() if holds] or ["fine"]
    return Troubles(names, dict(by_place), in_flight, load, stepped.seconds_in(minute), waiting)
