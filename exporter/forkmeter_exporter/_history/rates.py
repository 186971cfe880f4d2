"""The rates API: what the patterns say about each document, from a file or from a service."""

import fnmatch
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Protocol

import msgspec
from msgspec import Meta, Struct

from forkmeter_collector._documents import Document, Text
from forkmeter_exporter._disk import Watch
from forkmeter_exporter._history import toml
from forkmeter_exporter._history.documents import (
    LABELS,
    Fields,
    HistoryError,
    Price,
    Rate,
    Tags,
    check_field_names,
)
from forkmeter_exporter._history.health import Health
from forkmeter_exporter._history.http import Service

VERSION = 1
SERVICE_SECONDS = 10

_MOST_PATTERNS = 10_000
_MATCHED = ("app", "resource", "origin", "request_code")


class Rates(Protocol):
    def look_up(self, documents: Sequence[Document]) -> list[Rate]: ...


class NoRates:
    def look_up(self, documents: Sequence[Document]) -> list[Rate]:
        return [Rate()] * len(documents)


class _Pattern(Struct, forbid_unknown_fields=True):
    app: Text = "*"
    resource: Text = "*"
    origin: Text = "*"
    request_code: Text | int = "*"
    team: Text | None = None
    fields: Fields = {}
    tags: Tags = []
    price_per_call: Price | None = None
    price_per_gigabyte: Price | None = None

    def __post_init__(self) -> None:
        check_field_names(self.fields)


class _PatternFile(Struct, forbid_unknown_fields=True):
    pattern: Annotated[list[_Pattern], Meta(max_length=_MOST_PATTERNS)] = []

    def __post_init__(self) -> None:
        if len({"team"}.union(*(each.fields for each in self.pattern))) > 32:
            raise ValueError("the patterns have over 32 different fields")


def _matcher(text: str) -> Callable[[str], object]:
    """Only a star is special, since routes have brackets and question marks."""
    if "*" not in text:
        return text.__eq__
    return re.compile(fnmatch.translate(re.sub(r"([?[])", r"[\1]", text))).match


def _compile(patterns: Sequence[_Pattern]) -> Callable[[str, str, str, str], Rate]:
    tests = [
        [
            (at, _matcher(text))
            for at, name in enumerate(_MATCHED)
            if (text := str(getattr(each, name))) != "*"
        ]
        for each in patterns
    ]

    @lru_cache(maxsize=50_000)
    def rate_of(*names: str) -> Rate:
        rate = Rate()
        for pattern, own in zip(patterns, tests, strict=True):
            if all(matches(names[at]) for at, matches in own):
                rate.fields |= pattern.fields | ({} if pattern.team is None else {"team": pattern.team})
                rate.tags = sorted({*rate.tags, *pattern.tags})
                if pattern.price_per_call is not None:
                    rate.price_per_call = pattern.price_per_call
                if pattern.price_per_gigabyte is not None:
                    rate.price_per_gigabyte = pattern.price_per_gigabyte
        if len(rate.tags) > 64:
            raise HistoryError(f"the patterns give {names[1]!r} over 64 tags")
        return rate

    return rate_of


class FileRates:
    """It follows the file. One that has gone bad is reported, and the patterns that it had stay."""

    def __init__(self, path: Path, health: Health) -> None:
        self._path, self._health = path, health
        self._watch = Watch(path)
        self._read()

    def _read(self) -> None:
        self._rate_of = _compile(toml.read(self._path, _PatternFile, VERSION).pattern)

    def look_up(self, documents: Sequence[Document]) -> list[Rate]:
        if self._watch.has_changed():
            with self._health.trying("reload"):
                self._read()
        return [self._rate_of(each.app, each.resource, each.origin, each.request_code) for each in documents]


class _Answer(Struct):
    rates: list[Rate]


class ServiceRates:
    def __init__(self, url: str) -> None:
        self._service = Service(url, SERVICE_SECONDS)

    def look_up(self, documents: Sequence[Document]) -> list[Rate]:
        series = [{name: getattr(each, name) for name in (*LABELS, "start")} for each in documents]
        question = {"version": VERSION, "series": series}
        rates = self._service.ask("POST", self._service.url.request_uri, question, _Answer).rates
        if len(rates) != len(series):
            raise HistoryError(f"{self._service.name} gave {len(rates)} rates for {len(series)} series")
        return [msgspec.structs.replace(rate, tags=sorted(set(rate.tags))) for rate in rates]


def open_rates(place: str | None, health: Health) -> Rates:
    if place is None:
        return NoRates()
    return (
        ServiceRates(place) if place.startswith(("http://", "https://")) else FileRates(Path(place), health)
    )
