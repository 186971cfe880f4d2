"""Warnings to the app's own log."""

_MOST_REMEMBERED = 1000
_given: set[str] = set()


def warn(message: str, *, with_traceback: bool = False) -> None:
    import logging  # here, because it would be a seventh of the time that `import forkmeter` takes

    logging.getLogger("forkmeter").warning("forkmeter: %s", message, exc_info=with_traceback)


def warn_once(message: str, *, with_traceback: bool = False) -> None:
    """Give each warning once, however often its cause recurs."""
    if message not in _given and len(_given) < _MOST_REMEMBERED:
        _given.add(message)
        warn(message, with_traceback=with_traceback)
