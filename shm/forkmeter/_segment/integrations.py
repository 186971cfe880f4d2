"""How the states of a process's integrations are stored.

They are the labels of a gauge that is not served, and that each process with just those states sets to 1.
So they end with the process, and any number of alike workers take one label set.
"""

import json
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

from forkmeter import _native
from forkmeter._segment.interface import Readable

ACTIVE, SKIPPED, FAILED = "active", "skipped", "failed"
UNKNOWN = "unknown"  # a name that was given to be skipped

_DESCRIPTOR = b"integrations"


def gauge_for(states: Mapping[str, str]) -> _native.Metric:
    gauge, key = _native.Metric(), json.dumps(states, sort_keys=True).encode()
    gauge._describe(_DESCRIPTOR, key, b"{}", _native.SHARING_EACH, _native.GAUGE_CELLS, True, True, ())
    return gauge


def read(segment: Readable) -> Counter[tuple[str, str]]:
    """How many live processes have each name in each state."""
    processes = Counter[tuple[str, str]]()
    for key, _, _, is_alive, values, _ in segment.read_samples(_DESCRIPTOR).get(_DESCRIPTOR, ()):
        if is_alive and values and values[_native.GAUGE_SHOWN] == 1:
            with suppress(ValueError, AttributeError, RecursionError):  # only damage
                processes.update((name, str(state)) for name, state in json.loads(key).items())
    return processes
