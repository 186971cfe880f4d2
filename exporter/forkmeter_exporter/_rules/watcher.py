"""Keep apps' rules in step with a file as it changes."""

import logging
import time
from pathlib import Path
from typing import NoReturn

from forkmeter_collector import _control
from forkmeter_collector._errors import MalformedRulesError, NoSegmentError, SegmentError
from forkmeter_collector._reader import Reader
from forkmeter_collector._rules import KINDS, Parsed
from forkmeter_exporter._disk import Watch
from forkmeter_exporter._rules.files import read_file
from forkmeter_exporter._text import printable

_LOOK_EVERY = 0.25

_logger = logging.getLogger("forkmeter.rules")


class Watcher:
    """Applies a file's rules as the operator's: when it changes, and to each new segment."""

    def __init__(self, path: Path, apps: list[str]) -> None:
        """Raises `MalformedRulesError` if the file is no good to start with."""
        self._path, self._apps = path, apps
        self._watch = Watch(path)
        self._rules = self._read()
        self._applied: dict[str, int] = {}  # the segment's identity, by app
        self._complaints: dict[str, str] = {}

    def _read(self) -> dict[str, Parsed]:
        parsed = read_file(self._path)
        for note in (note for _, notes in parsed.values() for note in notes):
            _logger.warning("%s: %s", self._path, printable(note))
        return parsed

    def _apply(self, app: str) -> None:
        if self._applied.get(app) == (identity := Reader(app).identity):
            return
        by_kind = dict.fromkeys(KINDS) | {kind: rules for kind, (rules, _) in self._rules.items()}
        for kind in _control.set_rules(app, by_kind, from_file=True):
            _logger.info("app %s has %d %s rules from %s", app, len(by_kind[kind] or ()), kind, self._path)
        self._applied[app] = identity

    def look(self) -> None:
        if self._watch.has_changed():
            try:
                self._rules, self._applied = self._read(), {}
            except MalformedRulesError as error:
                _logger.error("%s; the rules in force stay", printable(str(error)))
        for app in self._apps:
            try:
                self._apply(app)
                self._complaints.pop(app, None)
            except NoSegmentError:
                pass
            except SegmentError as error:
                if self._complaints.get(app) != str(error):
                    _logger.error("cannot apply %s: %s", self._path, error)
                self._complaints[app] = str(error)

    def run(self) -> NoReturn:
        while True:
            time.sleep(_LOOK_EVERY)
            self.look()
