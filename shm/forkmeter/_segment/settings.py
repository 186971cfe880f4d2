"""A worker's settings: each one's meaning, limits and environment variable."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from forkmeter import _native

DEFAULT_APP = "default"
LONGEST_APP = 64
LONGEST_VERSION = 128
DEFAULT_MAX_SERIES = 120_000  # so that 100,000 fit below the last eighth, which is kept from floods
DEFAULT_RETIRE_AFTER = 3600
# The bounds that both prometheus_client and OpenTelemetry start from.
DEFAULT_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0)

# Set by forkmeter.testing. It outranks configure(), which the code under test may call with its real name.
TEST_APP_VARIABLE = "_FORKMETER_TEST_APP"


class Shape(NamedTuple):
    """The settings that are built into a segment."""

    max_series: int
    max_workers: int
    buckets: tuple[float, ...]
    # Sized to fit a container, with a small share of its series busy at once. Otherwise all of them may be.
    compact: bool = False
    max_keys: int = 0  # 0 for the default, whose budgets take room that series leave


class Settings(NamedTuple):
    app: str = DEFAULT_APP
    max_series: int | None = None
    max_workers: int = 256
    buckets: tuple[float, ...] = DEFAULT_BUCKETS
    group: str | int | None = None
    group_writable: bool = False
    detailed_traffic_size: bool = False
    retire_after: int | None = None
    version: str | None = None
    max_keys: int | None = None

    @property
    def shape(self) -> Shape:
        return Shape(
            self.max_series or DEFAULT_MAX_SERIES,
            self.max_workers,
            self.buckets,
            not self.max_series,
            self.max_keys or 0,
        )


def is_app_name(name: str) -> bool:
    letters = name.translate({ord(mark): "a" for mark in "._-"})
    return len(name) <= LONGEST_APP and letters.isascii() and letters.isalnum()


def check_app(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"app must be a str, not {type(value).__name__}")
    if not is_app_name(value):
        raise ValueError(
            f"app must be 1 to {LONGEST_APP} letters, digits, '.', '_' or '-', not {value!r:.80}"
        )
    return value


def _whole_number(name: str, least: int, most: int) -> Callable[[object], int]:
    def check(value: object) -> int:
        if not isinstance(value, int) or isinstance(value, bool):
            raise TypeError(f"{name} must be a whole number, not {value!r:.80}")
        if not least <= value <= most:
            raise ValueError(f"{name} must be from {least} to {most}, not {value}")
        return value

    return check


def _check_buckets(value: object) -> tuple[float, ...]:
    given = list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else None
    if given is None or not all(isinstance(bound, int | float) for bound in given):
        raise TypeError(f"buckets must be a list of seconds, such as 0.1, 0.5, 1; not {value!r:.80}")
    bounds = tuple(map(float, given[:-1] if given[-1:] == [math.inf] else given))
    if not 1 <= len(bounds) <= _native.MAX_BOUNDS:
        raise ValueError(f"buckets must have 1 to {_native.MAX_BOUNDS} bounds, not {len(bounds)}")
    if not all(low < high <= 1e9 for low, high in pairwise((0, *bounds))):
        raise ValueError(f"buckets must be positive seconds in ascending order, not {value!r:.80}")
    return bounds


def _check_retire_after(value: object) -> int:
    if not isinstance(value, int | float) or isinstance(value, bool):
        raise TypeError(f"retire_after must be a number of seconds, not {value!r:.80}")
    if not 0 < value <= 1e9:
        raise ValueError(f"retire_after must be above 0 and at most 1000000000 seconds, not {value}")
    return math.ceil(value)


def _check_version(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"version must be a str, not {type(value).__name__}")
    if not (0 < len(value) <= LONGEST_VERSION and value.isprintable()):
        raise ValueError(f"version must be 1 to {LONGEST_VERSION} printable characters, not {value!r:.80}")
    return value


def _check_group(value: object) -> str | int:
    if not isinstance(value, str | int) or isinstance(value, bool):
        raise TypeError(f"group must be a group's name or number, not {value!r:.80}")
    return value


def _flag(name: str) -> Callable[[object], bool]:
    def check(value: object) -> bool:
        if not isinstance(value, bool):
            raise TypeError(f"{name} must be true or false, not {value!r:.80}")
        return value

    return check


def parse_flag(text: str) -> bool | str:
    """The flag that `text` spells, or the text itself, for the caller to refuse."""
    spellings = dict.fromkeys(("true", "1", "yes", "on"), True) | dict.fromkeys(
        ("false", "0", "no", "off"), False
    )
    return spellings.get(text.lower(), text)


def _parse_buckets(text: str) -> list[float]:
    return [float(bound) for bound in text.strip("[]()").replace(",", " ").split()]


class _Setting(NamedTuple):
    parse: Callable[[str], object]
    check: Callable[[object], object]


_SETTINGS = {
    "app": _Setting(str, check_app),
    "max_series": _Setting(int, _whole_number("max_series", _native.MIN_SERIES, _native.MAX_SERIES)),
    "max_workers": _Setting(int, _whole_number("max_workers", 1, _native.MAX_WORKERS)),
    "max_keys": _Setting(int, _whole_number("max_keys", _native.MIN_KEYS, _native.MAX_KEYS)),
    "buckets": _Setting(_parse_buckets, _check_buckets),
    "group": _Setting(lambda text: int(text) if text.isdecimal() else text, _check_group),
    "group_writable": _Setting(parse_flag, _flag("group_writable")),
    "detailed_traffic_size": _Setting(parse_flag, _flag("detailed_traffic_size")),
    "retire_after": _Setting(float, _check_retire_after),
    "version": _Setting(str, _check_version),
}


def checked(given: Mapping[str, object]) -> dict[str, Any]:
    """The settings that were given, or `TypeError` or `ValueError` for the first wrong one."""
    return {name: _SETTINGS[name].check(value) for name, value in given.items() if value is not None}


def _from_text(setting: _Setting, text: str) -> object:
    try:
        value = setting.parse(text)
    except ValueError:
        value = text
    return setting.check(value)


def resolve(configured: Mapping[str, Any]) -> tuple[Settings, list[str]]:
    """Code first, then the environment, then the defaults; and a line for each variable ignored."""
    values, complaints = dict(configured), []
    for name, setting in _SETTINGS.items():
        variable = f"FORKMETER_{name.upper()}"
        if name not in values and (text := os.environ.get(variable, "").strip()):
            try:
                values[name] = _from_text(setting, text)
            except (TypeError, ValueError) as error:
                complaints.append(f"ignoring {variable}: {error}")
    if test_app := os.environ.get(TEST_APP_VARIABLE):
        values["app"] = test_app
    return Settings(**values), complaints
