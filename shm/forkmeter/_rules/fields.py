"""Readers for the values of a rule's fields. Each raises `ValueError` with what the value should have been."""

import math
from typing import Any

from forkmeter._segment.settings import parse_flag

Rule = dict[str, Any]

LONGEST_TEXT = 10_000
MOST_ITEMS = 10_000  # of a list within a rule
LONGEST_SECONDS = 366 * 86_400
_LARGEST = 10**12


class SecretValueError(ValueError):
    """The value may hold a secret, so the message says what is wrong with it, and nobody may quote it."""


def text(value: object) -> str:
    if not isinstance(value, str) or len(value) > LONGEST_TEXT:
        raise ValueError(f"text of at most {LONGEST_TEXT} characters")
    return str.__str__(value)


def texts(value: object) -> list[str]:
    """One text stands for a list of one."""
    given = [value] if isinstance(value, str) else value
    if not isinstance(given, list | tuple) or len(given) > MOST_ITEMS:
        raise ValueError(f"a list of at most {MOST_ITEMS} texts")
    return list(map(text, given))


def number(value: object) -> float:
    try:
        read = (
            float(value) if isinstance(value, int | float | str) and not isinstance(value, bool) else math.nan
        )
    except (ValueError, OverflowError):
        read = math.nan
    if not math.isfinite(read):
        raise ValueError("a number")
    return max(-_LARGEST, min(read, _LARGEST)) + 0.0


def whole(value: object) -> int:
    if not (read := number(value)).is_integer():
        raise ValueError("a whole number")
    return int(read)


def flag(value: object) -> bool:
    if not isinstance(read := parse_flag(value) if isinstance(value, str) else value, bool):
        raise ValueError("true or false")
    return read
