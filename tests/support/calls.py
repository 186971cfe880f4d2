"""Things for a worker to do, importable so that they can be sent to a child."""

from contextlib import suppress

import forkmeter

held = []


def call(resource, times=1, **arguments):
    for _ in range(times):
        with forkmeter.entry(resource, **arguments):
            pass


def admitted(resource, times=1, fail=False, **arguments):
    """How many of that many calls were let in."""
    count = 0
    for _ in range(times):
        with suppress(forkmeter.Blocked), forkmeter.entry(resource, **arguments) as entry:
            count += 1
            if fail:
                entry.fail()
    return count


def hold(resource, **arguments):
    """Whether the call was let in."""
    with suppress(forkmeter.Blocked):
        held.append(forkmeter.entry(resource, detached=True, **arguments))
        return True
    return False


def release():
    while held:
        held.pop().exit()
