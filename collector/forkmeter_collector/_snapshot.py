"""One app's figures at one moment, and the apps that there are."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import starmap

from forkmeter import _native
from forkmeter._errors import NoSegmentError, SegmentError
from forkmeter._prometheus import storage
from forkmeter._rules import store
from forkmeter._segment import files
from forkmeter._segment.settings import Shape, check_app

_logger = logging.getLogger("forkmeter.collector")


@dataclass(frozen=True)
class Snapshot:
    app: str
    identity: int  # differs between a segment and its replacement
    now_ms: int
    shape: Shape
    segment_bytes: int
    segment_limit_bytes: int
    contexts: Sequence[str]
    nodes: Sequence[_native.Node]
    series: Sequence[_native.Series]
    lanes: Sequence[_native.Lane]
    custom: Sequence[storage.Family]  # the app's own metrics; empty when windows were asked for
    switched_on: bool
    rules: Mapping[str, store.Content]  # those in force, by kind
    rule_states: Sequence[tuple[int, int, str, int]]


def take_snapshot(app: str, *, windows: bool = False) -> Snapshot:
    """Read the app's segment now, or raise `SegmentError`. Nodes come only with `windows`."""
    return snapshot_of(app, files.map_for_reading(app), windows=windows)


def snapshot_of(app: str, segment: _native.Segment, *, windows: bool) -> Snapshot:
    reading = segment.read(windows)
    rules = store.in_force(store.read(segment))
    stored = {} if windows else segment.read_samples(None)
    return Snapshot(
        app=app,
        identity=segment.identity,
        now_ms=reading.now_ns // 1_000_000,
        shape=Shape(*segment.shape),
        segment_bytes=segment.used,
        segment_limit_bytes=segment.size,
        contexts=reading.contexts,
        nodes=reading.nodes,
        # Every segment starts with overflow series, which are nobody's business until they are used.
        series=[series for series in reading.series if series.last_second],
        lanes=reading.lanes,
        custom=list(filter(None, starmap(storage.read_family, stored.items()))),
        switched_on=segment.switched_on,
        rules=rules,
        rule_states=segment.read_breakers() if "degrade" in rules else (),
    )


def with_other_apps(error: SegmentError) -> str:
    """The error's message and, for an app that is not there, the ones that it may have been taken for."""
    others = files.list_apps() if isinstance(error, NoSegmentError) else []
    return f"{error}; apps that have are {', '.join(others[:10])}" if others else str(error)


class AmbiguousAppError(Exception):
    """There are several apps, and none was named."""


@dataclass(frozen=True)
class Survey:
    snapshots: Sequence[Snapshot]
    skipped: dict[str, str]  # the reason, by app


class Apps:
    """The named apps or, with no names, whichever have a segment when asked."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        names = [names] if isinstance(names, str) else names
        self._named = list(dict.fromkeys(map(check_app, names)))
        self._logged: dict[str, str] = {}

    def names(self) -> list[str]:
        return self._named or files.list_apps()

    def survey(self) -> Survey:
        """Read every app that can be read, and log each change in what cannot."""
        snapshots, skipped = [], {}
        for app in self.names():
            try:
                snapshots.append(take_snapshot(app))
            except SegmentError as error:
                if self._named or not isinstance(error, NoSegmentError):
                    skipped[app] = str(error)
        logged, self._logged = self._logged, skipped
        for app, reason in skipped.items() - logged.items():
            _logger.warning("skipping app %s: %s", app, reason)
        return Survey(snapshots, skipped)

    def unusable(self) -> dict[str, str]:
        """The reason for each app that a survey would skip, found without copying any figures."""
        reasons = {}
        for app in self.names():
            try:
                files.map_for_reading(app).check()
            except SegmentError as error:
                reasons[app] = str(error)
        return reasons

    def choose(self, app: str | None) -> str:
        """The app that was asked for, or the only one."""
        names = self.names()
        if app is not None:
            if app not in names:
                served = f"there is {', '.join(names)}" if names else "no app has recorded anything yet"
                raise NoSegmentError(f"there is no app {app!r:.80} here; {served}")
            return app
        if not names:
            raise NoSegmentError(f"no app has recorded anything yet: {files.DIRECTORY} has no segment")
        if len(names) > 1:
            unusable = self.unusable()
            names = [name for name in names if name not in unusable] or names
        if len(names) > 1:
            raise AmbiguousAppError(f"there are several apps ({', '.join(names)})")
        return names[0]
