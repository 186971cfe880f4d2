"""Becomes the command of a plain `forkmeter run` at once, since click and forkmeter take five times as long to import.

It decides nothing: whatever is not plainly right is left to `_cli/run.py`, which then does the same or says why not.
"""

import os
import re
import sys

from forkmeter_exporter._run import launch


def take(arguments: list[str]) -> None:
    """Returns if there is no shortcut."""
    match arguments:
        case ["run", "--", program, *rest]:
            app = os.environ.get("FORKMETER_APP")
        case ["run", "--app", app, "--", program, *rest]:
            pass
        case _:
            return
    is_on = sys.platform == "linux" and "FORKMETER_ENABLED" not in os.environ
    if is_on and (app is None or re.fullmatch(r"[A-Za-z0-9._-]{1,64}", app)):
        try:
            launch.become([program, *rest], launch.metered_environment(app))
        except launch.LaunchError:
            return
