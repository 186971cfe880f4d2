"""Importing this module meters every library that forkmeter knows, as `forkmeter run` does.

Libraries that are imported already are metered at once, and the others when the app imports them. Import it
first: an app object or a metric that was made earlier may be missed.
"""

from forkmeter import _switch
from forkmeter._auto import hook as _hook
from forkmeter._auto.libraries import LIBRARIES as _LIBRARIES

__all__: list[str] = []

if _switch.ENABLED:
    _hook.install(_LIBRARIES)
