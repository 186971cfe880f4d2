"""Which integrations are to be left out. Each goes by the name of its module in this package."""

import os
from collections.abc import Iterable

from forkmeter._auto import status
from forkmeter._auto.libraries import LIBRARIES
from forkmeter._log import warn_once

VARIABLE = "FORKMETER_SKIP"

_METERED_BY = {
    "boto3": "urllib3",
    "botocore": "urllib3",
    "fastapi": "starlette",
    "httpx2": "httpx",
    "motor": "pymongo",
    "mysqldb": "mysqlclient",
    "prometheus_client": "prometheus",
    "requests": "urllib3",
}

_skipped: set[str] = set()


def _fault_of(name: str) -> str | None:
    if name in LIBRARIES.values():
        return None
    if name in _METERED_BY:
        return f"{name} is metered by the integration {_METERED_BY[name]}, so name that"
    return f"{name!r:.80} is no integration; there are {', '.join(sorted(set(LIBRARIES.values())))}"


def _split(text: str) -> list[str]:
    return text.lower().replace(",", " ").split()


def skip(names: str | Iterable[str]) -> None:
    """From now on, as well as those that the variable names."""
    given = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    if not all(isinstance(name, str) for name in given):
        raise TypeError(f"skip must be names, such as ['redis', 'sqlite3'], not {names!r:.80}")
    wanted = _split(" ".join(given))
    for fault in filter(None, map(_fault_of, wanted)):
        raise ValueError(f"cannot skip that: {fault}")
    _skipped.update(wanted)


def is_skipped(name: str) -> bool:
    listed = _split(os.environ.get(VARIABLE, ""))
    for each in listed:
        if fault := _fault_of(each):
            warn_once(f"ignoring a name in {VARIABLE}: {fault}")
            status.note(each[:40], status.UNKNOWN)
    return name in _skipped or name in listed
