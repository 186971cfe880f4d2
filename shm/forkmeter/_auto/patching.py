"""Replace a method of a framework's class."""

from collections.abc import Callable
from functools import wraps
from typing import Any

_Method = Callable[..., Any]


def replace(kind: type, name: str, make: Callable[[_Method], _Method]) -> None:
    """Put `make(original)` in the method's place, unless that has been done."""
    original = getattr(kind, name)
    if getattr(original, "_forkmeter_replaces", None) is not kind:
        method = wraps(original)(make(original))
        method._forkmeter_replaces = kind  # type: ignore[attr-defined]
        setattr(kind, name, method)
