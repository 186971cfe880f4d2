"""The states of a process's integrations, which it announces as JSON."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

from forkmeter._segment.announcing import Announcement
from forkmeter._segment.interface import SampleRow

ACTIVE, SKIPPED, FAILED = "active", "skipped", "failed"
UNKNOWN = "unknown"  # a name that was given to be skipped

_STATES = Announcement(b"integrations")


def announce(states: Mapping[str, str]) -> None:
    _STATES.say(json.dumps(states, sort_keys=True).encode())


def read(rows: Mapping[bytes, Sequence[SampleRow]]) -> Counter[tuple[str, str]]:
    """How many live processes have each name in each state."""
    processes = Counter[tuple[str, str]]()
    for _, key in _STATES.read(rows):
        with suppress(ValueError, AttributeError, RecursionError):  # only damage
            processes.update((name, str(state)) for name, state in json.loads(key).items())
    return processes
