"""Things for a worker to do, importable so that they can be sent to a child."""

import forkmeter

held = []


def call(resource, times=1, **arguments):
    for _ in range(times):
        with forkmeter.entry(resource, **arguments):
            pass


def hold(resource):
    held.append(forkmeter.entry(resource, detached=True))


def release():
    while held:
        held.pop().exit()
