"""The call that meters an app's dependencies from code."""

from collections.abc import Iterable

from forkmeter import _switch
from forkmeter._log import warn_once


def meter_dependencies(*, skip: str | Iterable[str] = ()) -> None:
    """Count the calls that the app makes to databases, Redis and HTTP services, as `forkmeter run` does.

    Libraries that are imported already are metered at once, and the others when the app imports them.
    Call it before opening connections.

    Args:
        skip: Integrations to leave out, such as `["sqlite3"]`, besides those in `FORKMETER_SKIP`.

    Raises:
        ValueError: A name is no integration's. Nothing has then been changed.
    """
    from forkmeter._auto import hook, libraries, status, switches

    switches.skip(skip)
    if not _switch.ENABLED:
        return
    for name, state in status.states.copy().items():
        if state == status.ACTIVE and switches.is_skipped(name):
            warn_once(
                f"it is too late to skip {name}, which is metered already; set {switches.VARIABLE}={name}"
            )
    hook.install(libraries.DEPENDENCIES)
