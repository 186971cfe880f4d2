"""Warnings to the app's own log, each given once, however often its cause recurs."""

import logging

logger = logging.getLogger("forkmeter")

_MOST_REMEMBERED = 1000
_given: set[str] = set()


def warn_once(message: str, *, with_traceback: bool = False) -> None:
    if message not in _given and len(_given) < _MOST_REMEMBERED:
        _given.add(message)
        logger.warning("forkmeter: %s", message, exc_info=with_traceback)
