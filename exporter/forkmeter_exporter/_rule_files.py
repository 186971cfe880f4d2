"""Rule files: reading one, and keeping apps in step with one as it changes."""

import json
import logging
import time
from collections import Counter
from pathlib import Path
from typing import NoReturn

from forkmeter._errors import NoSegmentError, SegmentError
from forkmeter._rules import schema, store
from forkmeter._rules.schema import MalformedRulesError, Parsed
from forkmeter._segment import files
from forkmeter_exporter._text import printable

VERSION = 1
LARGEST_FILE = 16 * 1024 * 1024

_LOOK_EVERY = 0.25

_logger = logging.getLogger("forkmeter.rules")


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise MalformedRulesError(f"the key {key!r:.40} comes twice in one object")
    return dict(pairs)


def parse_json(text: str | bytes) -> object:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise MalformedRulesError(f"line {error.lineno}, column {error.colno}: {error.msg}") from None
    except UnicodeDecodeError as error:
        raise MalformedRulesError(f"byte {error.start} is not UTF-8; save the file as UTF-8") from None
    except RecursionError:
        raise MalformedRulesError("the JSON is nested too deeply") from None
    except ValueError as error:
        raise MalformedRulesError(str(error)) from None


def _by_kind(document: object, kind: str | None) -> dict[str, object]:
    if isinstance(document, list):
        if kind is None:
            raise MalformedRulesError(
                'a bare list does not say its kind: give --type, or write {"flow": [...]}'
            )
        return {kind: document}
    if not isinstance(document, dict):
        raise MalformedRulesError('expected an object such as {"flow": [...]}')
    if (version := document.pop("version", VERSION)) not in (VERSION, str(VERSION)):
        raise MalformedRulesError(
            f"the file has version {version!r:.20}, but this release reads version {VERSION}"
        )
    lists = {schema.check_kind(name): rules for name, rules in document.items()}
    if len(lists) < len(document):
        raise MalformedRulesError("a kind of rule comes twice")
    if kind is not None and kind not in lists:
        raise MalformedRulesError(f"there are no {kind} rules in it")
    return lists if kind is None else {kind: lists[kind]}


def read_file(path: Path, kind: str | None = None) -> dict[str, Parsed]:
    """Each kind's rules, or `MalformedRulesError` with the file and the place."""
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
        if len(data) > LARGEST_FILE:
            raise MalformedRulesError(f"it is over {LARGEST_FILE // 2**20} MiB")
        parsed = {name: schema.parse(name, rules) for name, rules in _by_kind(parse_json(data), kind).items()}
        for name, (rules, notes) in parsed.items():
            if notes and not rules:  # or a typo would lift every limit of the kind
                raise MalformedRulesError(f"no {name} rule is left: {'; '.join(notes[:3])}")
            store.check_size(name, rules)
        return parsed
    except OSError as error:
        raise MalformedRulesError(f"{path}: {error.strerror}") from None
    except MalformedRulesError as error:
        raise MalformedRulesError(f"{path}: {error}") from None


class Watcher:
    """Applies a file's rules as the operator's: when it changes, and to each new segment."""

    def __init__(self, path: Path, apps: list[str]) -> None:
        """Raises `MalformedRulesError` if the file is no good to start with."""
        self._path, self._apps = path, apps
        self._version = self._version_on_disk()
        self._rules = self._read()
        self._applied: dict[str, int] = {}  # the segment's identity, by app
        self._complaints: dict[str, str] = {}

    def _version_on_disk(self) -> object:
        try:
            file = self._path.stat()
        except OSError as error:
            return error.errno
        return file.st_ino, file.st_size, file.st_ctime_ns

    def _read(self) -> dict[str, Parsed]:
        parsed = read_file(self._path)
        for note in (note for _, notes in parsed.values() for note in notes):
            _logger.warning("%s: %s", self._path, printable(note))
        return parsed

    def _apply(self, app: str) -> None:
        if self._applied.get(app) == files.map_for_reading(app).identity:
            return
        segment = files.map_for_control(app)
        for kind in schema.KINDS:
            rules = self._rules[kind].rules if kind in self._rules else None
            if store.set_by_operator(segment, kind, rules, from_file=True):
                _logger.info("app %s has %d %s rules from %s", app, len(rules or ()), kind, self._path)
        self._applied[app] = segment.identity

    def look(self) -> None:
        if (version := self._version_on_disk()) != self._version:
            self._version = version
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
