"""The options of a metered source, which become one entry for each subscription to it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypedDict

from forkmeter import _native
from forkmeter._calls.metered import check_names


class Options(TypedDict, total=False):
    """As for `forkmeter.entry`. `context` applies, with its `origin`, only if the subscriber is in none."""

    origin: str | None
    request_code: int | str | None
    inbound: bool
    count: int
    args: Sequence[object]
    key: object
    context: str


class Subscription:
    def __init__(self, resource: str, options: Options) -> None:
        if not isinstance(resource, str):
            raise TypeError(f"resource must be a str, not {type(resource).__name__}")
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
        check_names(resource, options.get("origin"), options.get("request_code"))
        self.arguments: dict[str, Any] = {**options, "resource": resource, "detached": True}
        context = self.arguments.pop("context", None)
        self._context = (
            None if context is None else _native.context(context, self.arguments.pop("origin", None))
        )

    def place(self) -> AbstractContextManager[None]:
        """Where to begin the entry."""
        return self._context if self._context and not _native.is_in_context() else nullcontext()
