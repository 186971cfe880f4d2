import os

import psutil
import pytest

from forkmeter._errors import NoSegmentError
from forkmeter._segment import files
from forkmeter._segment.settings import Settings
from forkmeter_collector._apps import Apps
from forkmeter_collector._errors import AmbiguousAppError
from forkmeter_collector._reader import take_snapshot
from forkmeter_collector._workers import worker_usage
from tests.support.calls import call, hold


def test_apps_are_found_as_they_come_and_go(name):
    apps = Apps()
    assert name not in apps.names()
    call("a")
    assert name in apps.names()
    files.remove(name)
    assert name not in apps.names()


def test_an_app_must_be_named_only_when_there_are_several(name):
    apps = Apps([name, f"{name}.b"])
    files.create(name, Settings().shape)
    assert apps.choose(None) == name

    files.create(f"{name}.b", Settings().shape)
    with pytest.raises(AmbiguousAppError, match=name):
        apps.choose(None)
    with pytest.raises(NoSegmentError, match="no app 'other' here"):
        apps.choose("other")


def test_workers_are_listed_by_lane_with_their_own_usage_until_they_die(app, children):
    first, second = children.fork(), children.fork()
    first.run(call, "a")
    second.run(hold, "a")
    second.run(os.pipe)

    usage = list(worker_usage(take_snapshot(app.name)))
    assert [(worker.lane, worker.open_fds) for worker in usage] == [
        (lane, psutil.Process(child.pid).num_fds()) for lane, child in enumerate([first, second])
    ]
    assert usage[0].resident_bytes > 2**20

    first.kill()
    assert [worker.lane for worker in worker_usage(take_snapshot(app.name))] == [1]


def test_reading_leaves_no_descriptor_or_mapping_open(app):
    me = psutil.Process()
    before = me.num_fds()
    for _ in range(20):
        take_snapshot(app.name, windows=True)

    assert me.num_fds() <= before
    assert not [mapping for mapping in me.memory_maps() if app.name in mapping.path]
