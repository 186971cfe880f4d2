"""Change a framework's classes and apps."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from types import ModuleType
from typing import Any

from forkmeter._log import warn_once

_Method = Callable[..., Any]


def replace(kind: type | ModuleType, name: str, make: Callable[[_Method], _Method]) -> None:
    """Put `make(original)` in the method's place, unless that has been done."""
    original = getattr(kind, name)
    if getattr(original, "_forkmeter_replaces", None) is not kind:
        method = wraps(original)(make(original))
        method._forkmeter_replaces = kind  # type: ignore[attr-defined]
        setattr(kind, name, method)


@contextmanager
def attempt(framework: str) -> Iterator[None]:
    """A release that we do not understand costs a warning, and not the app."""
    try:
        yield
    except Exception:
        warn_once(f"cannot meter this {framework} app, so its requests are not counted", with_traceback=True)
