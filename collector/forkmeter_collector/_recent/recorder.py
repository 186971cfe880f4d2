"""Read each app often enough for its last quarter of an hour, within a bound on time and on memory."""

import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NoReturn

from forkmeter_collector._apps import Apps
from forkmeter_collector._errors import SegmentError
from forkmeter_collector._reader import Reader
from forkmeter_collector._recent import troubles
from forkmeter_collector._recent.deploys import Deploy, Deploys
from forkmeter_collector._recent.figures import Place
from forkmeter_collector._recent.stepping import Stepper
from forkmeter_collector._recent.steps import Step, merged
from forkmeter_collector._staffing import is_down
from forkmeter_collector._values import Snapshot

KEPT_MS = 15 * 60_000

# The least pause between readings in seconds, and what share of the time reading may take.
_WATCHED, _UNWATCHED = (1, 0.1), (5, 0.01)
_LONGEST_PAUSE = 60
_BLIND_AFTER = 4  # times the pause that was meant
_MOST_ENTRIES = 120_000  # in all steps of all apps, of about 400 bytes each
_FEWEST_STEPS = 3


@dataclass(frozen=True)
class Recent:
    steps: Sequence[Step]
    now: Snapshot  # it has only the series that have a call running
    places: Collection[Place]  # all that have ever had a call, and have not been retired
    deploys: Sequence[Deploy]
    is_down: bool
    read_at: float  # on the monotonic clock

    @cached_property
    def troubles(self) -> troubles.Troubles:
        return troubles.found_in(self.steps, self.now, self.is_down)


class _Recording:
    def __init__(self) -> None:
        self.recent: Recent | None = None
        self.lock = threading.Lock()
        self._stepper: Stepper | None = None
        self._steps: list[Step] = []
        self._deploys = Deploys()
        self._read_at = self._cost = 0.0

    def pause(self, pace: tuple[float, float]) -> float:
        return min(max(pace[0], self._cost / pace[1]), _LONGEST_PAUSE)

    def is_due(self, pace: tuple[float, float]) -> bool:
        return self.recent is None or time.monotonic() >= self._read_at + self.pause(pace)

    def read(self, app: str, most_entries: int) -> Recent:
        reader, began, places = Reader(app), time.thread_time(), self.recent.places if self.recent else None
        if self._stepper and self._stepper.bases == reader.ordinal_bases:
            is_blind = time.monotonic() - self._read_at > _BLIND_AFTER * self.pause(_UNWATCHED)
            self._steps.append(self._stepper.next(reader)._replace(is_blind=is_blind))
        else:
            self._stepper, places = Stepper(reader), None
            first, began = self._stepper.first(reader), time.thread_time()
            # The last minute of a segment that has joined another is in the steps already.
            if not self._steps or first.start_ms >= self._steps[-1].end_ms:
                self._steps.append(first)
        now = self._stepper.glance.snapshot
        self._deploys.look(now)
        self._steps = [step for step in self._steps if step.end_ms > now.now_ms - KEPT_MS]
        self._shrink(most_entries)
        if places is None or len(places) != len(self._stepper.places):
            places = frozenset(self._stepper.places)
        down = is_down(now, has_inbound=any(place.inbound for place in places))
        self._read_at, self._cost = time.monotonic(), time.thread_time() - began
        self.recent = Recent(tuple(self._steps), now, places, self._deploys.all, down, self._read_at)
        return self.recent

    def _shrink(self, most_entries: int) -> None:
        """Merge the shortest neighbours for their age, so that the latest steps stay finest."""
        steps, marks = self._steps, {time for deploy in self._deploys.all for time in deploy[:2]}

        def coarseness(at: int) -> tuple[bool, float]:
            first, second = steps[at : at + 2]
            is_apart = (
                first.end_ms != second.start_ms or first.is_blind or second.is_blind or first.end_ms in marks
            )
            return is_apart, (second.end_ms - first.start_ms) / (steps[-1].end_ms - second.end_ms + 60_000)

        while len(steps) > _FEWEST_STEPS and (
            len(steps) > 300 or sum(step.size for step in steps) > most_entries
        ):
            at = min((at for at, _ in enumerate(pairwise(steps))), key=coarseness)
            steps[at : at + 2] = [merged(steps[at : at + 2])]


class Recorder:
    """`run` reads in the background. Without it, an app is read only while somebody asks for it."""

    def __init__(self, apps: Apps) -> None:
        self._apps = apps
        self._recordings: dict[str, _Recording] = {}

    def recent(self, app: str, pace: tuple[float, float] = _WATCHED) -> Recent:
        """Raises `SegmentError`."""
        recording = self._recordings.get(app) or self._recordings.setdefault(app, _Recording())
        with recording.lock:
            if recording.recent and not recording.is_due(pace):
                return recording.recent
            try:
                return recording.read(app, _MOST_ENTRIES // len(self._recordings))
            except SegmentError:
                recording.recent = None
                raise

    def run(self) -> NoReturn:
        while True:
            names = self._apps.names()
            for app in self._recordings.keys() - names:
                self._recordings.pop(app, None)
            for app in names:
                with suppress(SegmentError):
                    self.recent(app, _UNWATCHED)
            time.sleep(1)
