"""Keep apps' rules in step with a file as it changes."""

import logging
import time
from pathlib import Path
from typing import NoReturn

from forkmeter_collector import _control
from forkmeter_collector._errors import MalformedRulesError, NoSegmentError, SegmentError
from forkmeter_collector._reader import Reader
from forkmeter_collector._rules import KINDS, Vetted
from forkmeter_exporter._disk import Watch
from forkmeter_exporter._rules.files import faults, read_file, warnings
from forkmeter_exporter._text import printable

_LOOK_EVERY = 0.25

_logger = logging.getLogger("forkmeter.rules")


class Watcher:
    """Applies a file's rules as the operator's: when it changes, and to each new segment."""

    def __init__(self, path: Path, apps: list[str]) -> None:
        """Raises `MalformedRulesError` if the file is no good to start with.

        One that merely has faults must not keep a collector from starting, nor leave an app with no limits after a
        reboot. Its sound rules go to the segments that have none from a file.
        """
        self._path, self._apps = path, apps
        self._watch = Watch(path)
        self._rules = self._read()
        for kind, vetted in self._rules.items():
            if vetted.faults and not vetted.rules:
                raise MalformedRulesError(f"{path}: no {kind} rule is left: {'; '.join(vetted.faults[:3])}")
        self._applied: dict[str, int] = {}  # the segment's identity, by app
        self._complaints: dict[str, str] = {}

    def _read(self) -> dict[str, Vetted]:
        vetted = read_file(self._path)
        for level, lines in (logging.ERROR, faults(vetted)), (logging.WARNING, warnings(vetted, self._apps)):
            for line in lines:
                _logger.log(level, "%s: %s", self._path, printable(line))
        return vetted

    def _read_again(self) -> None:
        if faults(vetted := self._read()):
            raise MalformedRulesError(f"{self._path} has faults")
        self._rules, self._applied = vetted, {}

    def _apply(self, app: str) -> None:
        reader = Reader(app)
        if self._applied.get(app) == (identity := reader.identity):
            return
        if faults(self._rules) and any(content.file for content in reader.rules().values()):
            _logger.error("%s has faults; the rules in force in app %s stay", self._path, app)
            self._applied[app] = identity
            return
        by_kind = dict.fromkeys(KINDS) | {kind: vetted.rules for kind, vetted in self._rules.items()}
        for kind in _control.set_rules(app, by_kind, from_file=True):
            _logger.info("app %s has %d %s rules from %s", app, len(by_kind[kind] or ()), kind, self._path)
        self._applied[app] = identity

    def look(self) -> None:
        if self._watch.has_changed():
            try:
                self._read_again()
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
