"""`ThreadPoolExecutor`, and so `run_in_executor`: a job's calls count where it was submitted, as an asyncio task's do.

Only the place in the call tree goes along. The app's own context variables stay behind, as they always have.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import lru_cache, partial
from types import ModuleType
from typing import Any

from forkmeter._auto.patching import replace
from forkmeter._native import branch


def _run(
    place: AbstractContextManager[None], job: Callable[..., Any], /, *arguments: Any, **named: Any
) -> Any:
    with place:
        return job(*arguments, **named)


@lru_cache(maxsize=64)
def _pickles_its_jobs(kind: type) -> bool:
    return any(base.__module__ == "concurrent.futures.interpreter" for base in kind.__mro__)


def _carrying(original: Callable[..., Any]) -> Callable[..., Any]:
    def submit(pool: Any, job: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        if (place := branch()) and not _pickles_its_jobs(pool.__class__):
            job = partial(_run, place, job)
        return original(pool, job, *arguments, **named)

    return submit


def meter(module: ModuleType) -> None:
    replace(module.ThreadPoolExecutor, "submit", _carrying)
