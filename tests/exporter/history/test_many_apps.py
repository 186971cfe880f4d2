"""One collector with more apps than it has descriptors."""

import os
import resource

import pytest

from forkmeter import _native
from forkmeter._segment import files
from forkmeter_collector._errors import DamagedSegmentError
from forkmeter_collector._reader import Reader
from tests.support.calls import call
from tests.support.history import total
from tests.support.processes import eventually


def call_each(apps):
    for app in apps:
        os.environ.update(FORKMETER_APP=app, FORKMETER_MAX_SERIES="64", FORKMETER_MAX_WORKERS="4")
        _native.detach()
        call("a")


@pytest.mark.long
@pytest.mark.parametrize(
    ("count", "hard_limit"), [(300, 2048), pytest.param(1000, 1024, marks=pytest.mark.endurance)]
)
def test_every_app_is_served_and_recorded(name, children, servers, file, count, hard_limit):
    apps, worker = [f"{name}-{number}" for number in range(count)], children.fork()
    worker.run(call_each, apps)
    collector = servers.collector(
        *(f"--app={app}" for app in apps),
        f"--history={file}",
        "--history-interval=1",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard_limit)),
    )
    eventually(lambda: total(file), count)
    worker.run(call_each, apps)

    eventually(lambda: total(file), 2 * count)
    assert (collector.scrape().total("calls_total"), collector.get("/healthz")) == (2 * count, "ok\n")
    assert collector.log.count("keep only 192 apps open") == (hard_limit == 1024)
    assert "skipping" not in collector.log


def read_a_truncated_file_through(count, app):
    _native.detach()
    readers = [Reader(app) for _ in range(count)]
    os.truncate(files.path_of(app), 0)
    for reader in reversed(readers):
        with pytest.raises(DamagedSegmentError):
            reader.check()


def test_a_truncated_file_is_survived_however_many_mappings_there_are(name, children):
    children.fork().run(call, "a")
    children.fork().run(read_a_truncated_file_through, 300, name)
