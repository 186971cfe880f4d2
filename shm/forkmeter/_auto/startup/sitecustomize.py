"""What `forkmeter run` has each Python run as it starts, by putting this folder first on PYTHONPATH.

Any Python may come by, back to 2.7 and with or without forkmeter, so this file keeps to what all of them accept.
It leaves no trace in `sys.path` or `sys.modules`.
"""

import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))


def _load(name):  # type: ignore[no-untyped-def]
    """By its path, since importing it would import all of forkmeter, which this Python may never need."""
    path = os.path.join(os.path.dirname(_FOLDER), name + ".py")
    names = {"__name__": "forkmeter._auto." + name, "__file__": path}
    exec(type(globals()["__loader__"])(name, path).get_code(name), names)
    return names


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _FOLDER]
try:
    if sys.version_info >= (3, 8):  # noqa: UP036
        _load("hook")["install"](_load("libraries")["LIBRARIES"])  # type: ignore[no-untyped-call]
finally:
    # Give way to the sitecustomize that this one hides. If there is none, `site` expects the ImportError.
    _this = sys.modules.pop(__name__)  # Python 2 empties a module that nothing holds
    __import__("sitecustomize")
