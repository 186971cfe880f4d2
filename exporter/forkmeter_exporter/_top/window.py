"""The readings that a frame of `forkmeter top` is made from."""

import math
from collections import deque
from collections.abc import Collection, Sequence
from typing import NamedTuple

from forkmeter_collector._apps import Apps
from forkmeter_collector._changes import sharing_rows
from forkmeter_collector._reader import take_snapshot
from forkmeter_collector._recent import troubles
from forkmeter_collector._recent.figures import Place
from forkmeter_collector._recent.recorder import Recorder
from forkmeter_collector._recent.steps import Step
from forkmeter_collector._values import Snapshot

_WINDOW_MS = 10_000  # long enough for a p99 to mean something, and short enough to show a change
_AT_ONCE = 0, math.inf  # the pace is --interval


class Window(NamedTuple):
    """Steps have no contexts, traffic or totals, so the tables of series compare two snapshots."""

    before: Snapshot
    after: Snapshot
    steps: Sequence[Step] = ()  # between those
    states: Sequence[str] = ()  # as on the page, so of the last minute
    places: Collection[Place] = ()


class Watch:
    def __init__(self, app: str) -> None:
        self._app, self._recorder = app, Recorder(Apps([app]))
        self._snapshots: deque[Snapshot] = deque()

    def read(self) -> Window:
        """Raises `SegmentError`."""
        recent = self._recorder.recent(self._app, _AT_ONCE)
        snapshots, newest = self._snapshots, take_snapshot(self._app, windows=True)
        snapshots.append(newest := sharing_rows(snapshots[-1], newest) if snapshots else newest)
        while snapshots[0].ordinal_bases != newest.ordinal_bases or (
            len(snapshots) > 2 and snapshots[1].now_ms <= newest.now_ms - _WINDOW_MS
        ):
            snapshots.popleft()
        # A long step is no gap here, but the --interval that was asked for.
        steps = [step._replace(is_blind=False) for step in recent.steps]
        states = troubles.found_in(steps, recent.now, recent.is_down).states
        within = [step for step in steps if step.end_ms > snapshots[0].now_ms]
        return Window(snapshots[0], newest, within, states, recent.places)
