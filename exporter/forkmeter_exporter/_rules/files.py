"""Read rules from JSON, and say where it is wrong."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from forkmeter_collector._errors import MalformedRulesError
from forkmeter_collector._reach import Seen
from forkmeter_collector._rules import Vetted, check_kind, vet
from forkmeter_exporter._disk import read_at_most

VERSION = 1
LARGEST_FILE = 16 * 1024 * 1024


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
    lists = {check_kind(name): rules for name, rules in document.items()}
    if len(lists) < len(document):
        raise MalformedRulesError("a kind of rule comes twice")
    if kind is not None and kind not in lists:
        raise MalformedRulesError(f"there are no {kind} rules in it")
    return lists if kind is None else {kind: lists[kind]}


def read_file(path: Path, kind: str | None = None) -> dict[str, Vetted]:
    """Each kind's rules, or `MalformedRulesError` with the file and the place."""
    try:
        data = read_at_most(path, LARGEST_FILE)
        return {name: vet(name, rules) for name, rules in _by_kind(parse_json(data), kind).items()}
    except OSError as error:
        raise MalformedRulesError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise MalformedRulesError(f"{path}: {error}") from None


def faults(by_kind: Mapping[str, Vetted]) -> list[str]:
    return [fault for vetted in by_kind.values() for fault in vetted.faults]


def warnings(by_kind: Mapping[str, Vetted], apps: Iterable[str]) -> list[str]:
    """Of the rules themselves, and of those that would bind nobody in these apps."""
    lines = [line for vetted in by_kind.values() for line in vetted.warnings]
    for app in apps:
        seen = Seen.by(app)
        for kind, vetted in by_kind.items():
            lines += [f"in app {app}, {miss.text}" for miss in seen.misses(kind, vetted.rules)]
    return lines
