"""Tell a refusal from a failure, wherever a framework is about to make a 500 of it."""

import sys
from collections.abc import MutableMapping
from typing import Any

from forkmeter._errors import Blocked

ESCAPED = "forkmeter.escaped"  # the key under which a scope has the refusal that left its view


def refusal_in(error: BaseException | None) -> Blocked | None:
    """The error itself, or the first of a group that has nothing but refusals."""
    if isinstance(error, Blocked):
        return error
    # By name, since Python 3.10 has its groups from a package.
    if not any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__):
        return None
    members = list(map(refusal_in, error.exceptions))  # type: ignore[union-attr]
    return None if None in members else members[0]


def behind_500(scope: MutableMapping[str, Any]) -> Blocked | None:
    """The refusal, if any, that an ASGI app is answering with the 500 that it sends just now."""
    escaped: Blocked | None = scope.pop(ESCAPED, None)
    handled = sys.exc_info()[1]
    return refusal_in(handled) if handled else escaped


def handler_in(app: Any, request: Any, blocked: Blocked) -> Any:
    """That of a Flask or Quart app. They would themselves prefer a blueprint's handler for any `Exception`."""
    return next(
        handler
        for blueprint in (*request.blueprints, None)
        for kind in type(blocked).__mro__
        if issubclass(kind, Blocked) and (handler := app.error_handler_spec[blueprint][None].get(kind))
    )
