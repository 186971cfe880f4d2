"""The apps that there are, and a reading of them all."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import MappingProxyType

from forkmeter._segment.settings import check_app
from forkmeter_collector._backlog import Kernel
from forkmeter_collector._errors import AmbiguousAppError, NoSegmentError, SegmentError
from forkmeter_collector._host import DIRECTORY, has_private_workers, list_apps
from forkmeter_collector._reader import Reader
from forkmeter_collector._values import Snapshot

__all__ = ["Apps", "Survey", "check_app", "with_other_apps"]

_logger = logging.getLogger("forkmeter.collector")


def with_other_apps(error: SegmentError) -> str:
    """The error's message and, for an app that is not there, the ones that it may have been taken for."""
    others = list_apps() if isinstance(error, NoSegmentError) else []
    return f"{error}; apps that have are {', '.join(others[:10])}" if others else str(error)


@dataclass(frozen=True)
class Survey:
    snapshots: Sequence[Snapshot]
    skipped: Mapping[str, str]  # the reason, by app
    private: Sequence[str] = ()  # the skipped apps that have workers counting privately


class Apps:
    """The named apps or, with no names, whichever have a segment when asked."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        names = [names] if isinstance(names, str) else names
        self._named = list(dict.fromkeys(map(check_app, names)))
        self._logged: dict[str, str] = {}

    def names(self) -> list[str]:
        return self._named or list_apps()

    def survey(self, read: Callable[[Reader], Snapshot]) -> Survey:
        """Read every app that can be read, and log each change in what cannot."""
        snapshots, skipped = [], {}
        for app in self.names():
            try:
                snapshots.append(read(Reader(app)))
            except SegmentError as error:
                if self._named or not isinstance(error, NoSegmentError):
                    skipped[app] = str(error)
        logged, self._logged = self._logged, skipped
        for app, reason in skipped.items() - logged.items():
            _logger.warning("skipping app %s: %s", app, reason)
        return Survey(
            tuple(snapshots), MappingProxyType(skipped), tuple(filter(has_private_workers, skipped))
        )

    def unusable(self) -> dict[str, str]:
        """The reason for each app that a survey would skip, found without copying any figures."""
        reasons = {}
        for app in self.names():
            try:
                Reader(app).check()
            except SegmentError as error:
                reasons[app] = str(error)
        return reasons

    def backlog_troubles(self) -> dict[str, tuple[str, str]]:
        """The cause and the cure, for each app with a listening socket that this process cannot see."""
        troubles, kernel = {}, Kernel()
        for app in self.names():
            with suppress(SegmentError):
                if trouble := kernel.backlog(Reader(app).listening()).trouble:
                    troubles[app] = trouble
        return troubles

    def choose(self, app: str | None) -> str:
        """The app that was asked for, or the only one."""
        names = self.names()
        if app is not None:
            if app not in names:
                served = f"there is {', '.join(names)}" if names else "no app has recorded anything yet"
                raise NoSegmentError(f"there is no app {app!r:.80} here; {served}")
            return app
        if not names:
            raise NoSegmentError(f"no app has recorded anything yet: {DIRECTORY} has no segment")
        if len(names) > 1:
            unusable = self.unusable()
            names = [name for name in names if name not in unusable] or names
        if len(names) > 1:
            raise AmbiguousAppError(f"there are several apps ({', '.join(names)})")
        return names[0]
