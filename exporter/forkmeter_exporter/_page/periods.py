"""An app's figures between two times. Every time is the collector's, so a browser's clock changes nothing."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple, Protocol

from forkmeter_collector import _durations
from forkmeter_collector._durations import Percentiles
from forkmeter_collector._recent import steps as stepped
from forkmeter_collector._recent.figures import Figures, Place, added
from forkmeter_collector._recent.steps import Load, Step
from forkmeter_exporter._history.query import Question, Row, answer
from forkmeter_exporter._sentinel.api import Query
from forkmeter_exporter._sentinel.past import history_index

Json = dict[str, Any]

_MOST_POINTS = 150
_LONGEST_BY_MINUTE_MS = 86_400_000


class Summed(Protocol):
    @property
    def calls(self) -> int: ...
    @property
    def errors(self) -> int: ...
    @property
    def abandoned(self) -> int | None: ...
    @property
    def blocked(self) -> int: ...
    @property
    def seconds(self) -> float: ...
    @property
    def percentiles(self) -> Percentiles: ...


class Period(Protocol):
    since_ms: int
    until_ms: int
    seconds: float | None  # for which there are figures, if that is known
    nothing: Summed

    def between(self, since_ms: int, until_ms: int) -> "Period": ...
    def by_place(self) -> Mapping[Place, Summed]: ...
    def requests(self) -> Summed: ...
    def split(self, place: Place, label: str) -> Mapping[str, Summed]: ...
    def points(self, place: Place | None) -> list[Json]:
        """Of one resource, or of all requests. A point with only its time is a gap."""


def failed_share(summed: Summed) -> float | None:
    ended = summed.calls + (summed.abandoned or 0)
    return min((summed.errors + (summed.abandoned or 0)) / ended, 1) if ended else None


def summary(summed: Summed, seconds: float | None) -> Json:
    p50, p95, p99, _ = summed.percentiles
    figures = {
        "calls": summed.calls,
        "rate": summed.calls / seconds if seconds else None,
        "errors": summed.errors,
        "abandoned": summed.abandoned,
        "failed_share": failed_share(summed),
        "blocked": summed.blocked,
        "seconds": summed.seconds,
        "p50_ms": p50,
        "p95_ms": p95,
        "p99_ms": p99,
    }
    return dict.fromkeys(figures) if summed is Unavailable.nothing else figures


def of_load(load: Load) -> Json:
    queued = _durations.percentiles(_durations.unpack(load.queue_times))
    return {"utilisation": load.utilisation, "queue_ms": queued.p95_ms}


def _point(summed: Summed, seconds: float) -> Json:
    p50, p95, p99, _ = summed.percentiles
    counts = {name: getattr(summed, name) for name in ("calls", "errors", "abandoned", "blocked")}
    rates = {name: count and count / seconds for name, count in counts.items()}
    return rates | {"p50_ms": p50, "p95_ms": p95, "p99_ms": p99}


def _joined(stretches: Iterable[tuple[int, int, Json]]) -> list[Json]:
    """A line runs through the ends of stretches that follow one another, and is broken between any others."""
    points, last_ms = list[Json](), None
    for start_ms, end_ms, point in stretches:
        if start_ms != last_ms:
            points += [{"ms": (last_ms + start_ms) / 2}] if last_ms else []
            points.append(point | {"ms": start_ms})
        points.append(point | {"ms": (last_ms := end_ms)})
    return points


class Remembered:
    """From the collector's own memory."""

    nothing: Summed = Figures()

    def __init__(self, steps: Sequence[Step], since_ms: int, until_ms: int) -> None:
        self.steps = [step for step in stepped.since(steps, since_ms) if step.end_ms <= until_ms]
        self.since_ms, self.until_ms = self.steps[0].start_ms if self.steps else since_ms, until_ms
        self.seconds: float | None = stepped.seconds_in(self.steps)

    def between(self, since_ms: int, until_ms: int) -> Period:
        return Remembered([step for step in self.steps if step.start_ms >= since_ms], since_ms, until_ms)

    def by_place(self) -> Mapping[Place, Summed]:
        return stepped.by_place(self.steps)

    def requests(self) -> Summed:
        return stepped.load_in(self.steps).requests

    def split(self, place: Place, label: str) -> Mapping[str, Summed]:
        return stepped.of_place(self.steps, place, lambda caller: getattr(caller, label))

    def points(self, place: Place | None) -> list[Json]:
        def point(run: Sequence[Step], seconds: float) -> Json:
            if place is None:
                return _point((load := stepped.load_in(run)).requests, seconds) | of_load(load)
            own = [each for step in run for caller, each in step.series.items() if caller[0] == place]
            return _point(added(own), seconds)

        # A length that stays the same from one answer to the next keeps the line still.
        length_ms = 2 ** ((self.until_ms - self.since_ms) // _MOST_POINTS // 1000).bit_length() * 1000
        runs = stepped.runs(self.steps, length_ms)
        # The latest few calls alone would make the line's end leap.
        if len(runs) > 1 and stepped.seconds_in(runs[-1]) < stepped.seconds_in(runs[-2]) / 2:
            runs[-2:] = stepped.runs(runs[-2] + runs[-1], math.inf)
        return _joined(
            (run[0].start_ms, run[-1].end_ms, point(run, seconds))
            for run in runs
            if (seconds := stepped.seconds_in(run)) and not run[0].is_blind
        )


class _Kept(NamedTuple):
    calls: int = 0
    errors: int = 0
    blocked: int = 0
    seconds: float = 0
    percentiles: Percentiles = Percentiles()
    abandoned: None = None


def _kept(row: Any) -> _Kept:
    percentiles = Percentiles._make(row[name] for name in Percentiles._fields)
    return _Kept(
        row["calls"], row["errors"], row["blocked"], row["calls"] * row["average_ms"] / 1000, percentiles
    )


class Recorded:
    """From history, in whole minutes. It cannot tell a time in which the app had no calls from one that it missed."""

    nothing: Summed = _Kept()
    seconds: float | None = None

    def __init__(self, query: Query, app: str, since_ms: int, until_ms: int) -> None:
        self._query, self._app = query, app
        self.since_ms, self.until_ms = since_ms + -since_ms % 60_000, until_ms - until_ms % 60_000

    def between(self, since_ms: int, until_ms: int) -> Period:
        return Recorded(self._query, self._app, max(since_ms, self.since_ms), min(until_ms, self.until_ms))

    def _ask(self, *by: str, **labels: str) -> list[Row]:
        with history_index(self._query) as index:
            assert self._query.history
            labels |= {"host": self._query.history.host, "app": self._app}
            question = Question(self.since_ms // 1000, self.until_ms // 1000, labels, by)
            return answer(index, question) if question.since < question.until else []

    def by_place(self) -> Mapping[Place, Summed]:
        rows = self._ask("resource", "inbound")
        return {Place(str(row["resource"]), bool(row["inbound"])): _kept(row) for row in rows}

    def requests(self) -> Summed:
        return next((_kept(row) for row in self._ask("inbound") if row["inbound"]), self.nothing)

    def split(self, place: Place, label: str) -> Mapping[str, Summed]:
        rows = self._ask(label, "inbound", resource=place.resource)
        return {str(row[label]): _kept(row) for row in rows if row["inbound"] == place.inbound}

    def points(self, place: Place | None) -> list[Json]:
        is_long = self.until_ms - self.since_ms > _LONGEST_BY_MINUTE_MS
        unit, length_ms = ("hour", 3_600_000) if is_long else ("minute", 60_000)
        every = self._ask(unit, "inbound")
        own = self._ask(unit, "inbound", resource=place.resource) if place else every
        found = defaultdict[object, Summed](_Kept)
        found.update(
            {row[unit]: _kept(row) for row in own if row["inbound"] == (place.inbound if place else True)}
        )
        stretches = []
        for time in dict.fromkeys(str(row[unit]) for row in every):
            start_ms = int(datetime.fromisoformat(time.replace("Z", "+00:00")).timestamp()) * 1000
            first_ms, end_ms = max(start_ms, self.since_ms), min(start_ms + length_ms, self.until_ms)
            stretches.append((first_ms, end_ms, _point(found[time], (end_ms - first_ms) / 1000)))
        return _joined(stretches)


class Unavailable(Recorded):
    """History that cannot be read is one long gap."""

    nothing: Summed = _Kept()

    def between(self, since_ms: int, until_ms: int) -> Period:
        return self

    def _ask(self, *by: str, **labels: str) -> list[Row]:
        return []
