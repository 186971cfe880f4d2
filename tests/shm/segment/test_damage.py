"""Segments that are deleted, damaged, foreign, outdated or impossible."""

import fcntl
import os
import random
import signal
import struct

import pytest

import forkmeter
from forkmeter._segment import files
from forkmeter._segment.settings import Settings
from forkmeter_collector._reader import take_snapshot
from tests.shm.segment import fuzz
from tests.support.calls import call, hold, release
from tests.support.metrics import client, scrape
from tests.support.processes import NOBODY, eventually, run_python
from tests.support.tools import need_root, own_dev_shm


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def set_layout(path):
    overwrite(path, 8, struct.pack("=I", 99))


DAMAGE = {
    "deleted": os.unlink,
    "emptied": lambda path: os.truncate(path, 0),
    "cut short": lambda path: os.truncate(path, 8192),
    "all garbage": lambda path: overwrite(path, 0, random.Random(1).randbytes(2**20)),
    "garbage after the header": lambda path: overwrite(path, 4096, random.Random(2).randbytes(2**20)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_live_workers_survive_damage_and_meet_again_in_a_new_segment(name, children, damage):
    workers = [children.fork(), children.fork()]
    for worker in workers:
        worker.run(call, "a", 10)
        worker.run(hold, "a")
    DAMAGE[damage](files.path_of(name))

    def workers_seen():
        for worker in workers:
            worker.run(release)
            worker.run(call, "a")
        return scrape(name).total("workers")

    eventually(workers_seen, 2, seconds=20)
    before = scrape(name).total("calls_total")
    workers_seen()
    assert scrape(name).total("calls_total") == before + 2


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (DAMAGE["emptied"], "is empty"),
        (DAMAGE["cut short"], "is damaged"),
        (DAMAGE["all garbage"], "is damaged"),
        (DAMAGE["garbage after the header"], "is damaged"),
        (set_layout, "has layout 99, but this release uses layout 2"),
        (lambda path: os.chmod(path, 0o666), "is open to all users"),
        (lambda path: (os.unlink(path), os.mkfifo(path)), "is not a regular file"),
        (lambda path: (os.unlink(path), os.symlink(path[:-4], path)), "is a symbolic link"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_collector_serves_other_apps_and_says_what_it_skipped(name, caplog, spoil, cause):
    bad = f"{name}.bad"
    call("a")
    files.create(bad, Settings().shape)
    spoil(files.path_of(bad))

    metrics = scrape(name, bad)
    assert (metrics.by("application"), metrics.by("application", "segment_readable")) == (
        {name: 1},
        {name: 1, bad: 0},
    )
    assert cause in caplog.text
    assert cause in client(name, bad).get("/healthz").text
    assert client(name, bad).get(f"/tree?app={bad}").status_code == 503


def test_a_file_truncated_in_the_middle_of_a_read_is_an_error_and_no_crash(name):
    result = run_python(
        f"""
        import os
        from forkmeter._segment import files
        from forkmeter._segment.settings import Settings
        files.create("{name}", Settings().shape)
        segment = files.map_for_reading("{name}")
        os.truncate(segment.path, 4096)
        segment.read(True)
    """,
        check=False,
    )

    assert (result.returncode, "DamagedSegmentError" in result.stderr) == (1, True)


def test_a_bus_error_that_is_not_ours_still_ends_the_process(name, tmp_path):
    result = run_python(
        f"""
        import faulthandler, mmap, resource, forkmeter
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        forkmeter.entry("a").exit()
        faulthandler.enable()
        forkmeter.configure(app="{name}.b")
        forkmeter.entry("a").exit()
        with open("{tmp_path}/file", "w+b") as file:
            file.truncate(4096)
            memory = mmap.mmap(file.fileno(), 4096)
            file.truncate(0)
            memory[0]
    """,
        check=False,
    )

    assert (result.returncode, "Bus error" in result.stderr) == (-signal.SIGBUS, True)


@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_a_name_that_another_user_took_is_left_alone_until_it_is_free(name, caplog, mode):
    need_root()
    path = files.path_of(name)
    files.create(name, Settings().shape)
    os.chown(path, NOBODY, NOBODY)
    os.chmod(path, mode)
    call("a", times=3)
    os.chmod(path, 0o600)
    assert (take_snapshot(name).series, len(caplog.records), "counts privately" in caplog.text) == (
        (),
        1,
        True,
    )

    os.unlink(path)
    eventually(lambda: call("a") or scrape(name).total("calls_total") > 0)


def test_another_layout_is_replaced_only_when_nobody_uses_it(name, caplog):
    path = files.path_of(name)
    files.create(name, Settings().shape)
    set_layout(path)
    with open(path, "rb") as older_worker:
        fcntl.fcntl(older_worker, fcntl.F_OFD_SETLK, struct.pack("hhqqi", fcntl.F_RDLCK, 0, 0, 1, 0))
        call("a")
        assert "has layout 99" in caplog.text
        assert scrape(name).total("segment_readable") == 0

    eventually(lambda: call("a") or scrape(name).total("calls_total") > 0)


def test_changed_settings_apply_once_the_old_workers_are_gone(name, children, caplog):
    old = children.fork()
    old.run(call, "a")
    forkmeter.configure(buckets=[1, 2], max_series=100)
    call("a")
    assert (scrape(name).total("calls_total"), scrape(name).total("series_limit")) == (2, 120_000)
    assert (len(caplog.records), "keeps max_series=120000, buckets=" in caplog.text) == (1, True)

    forkmeter._native.detach()
    old.kill()
    children.run_together(4, call, "a", 100)

    assert (scrape(name).total("calls_total"), scrape(name).total("series_limit")) == (400, 100)


def test_equal_settings_keep_the_totals_over_a_redeploy(name):
    for _ in range(2):
        run_python("from tests.support.calls import call; call('a')", env={"FORKMETER_BUCKETS": "1,2"})

    assert scrape(name).total("calls_total") == 2


@pytest.mark.parametrize(
    ("size", "setup"),
    [("64k", "true"), ("1m", "mount -o remount,ro /dev/shm"), ("1m", "mount -t tmpfs tmpfs /dev")],
    ids=["full", "read-only", "missing"],
)
def test_without_shared_memory_the_app_runs_on_with_one_warning(size, setup):
    result = run_python(
        """
        import time, forkmeter
        from tests.support.calls import call
        calls, until = 0, time.monotonic() + 1.1  # through two more attempts to attach
        while time.monotonic() < until:
            call("a")
            calls += 1
        assert forkmeter._native.attached().read(False).series[-1].calls == (("", calls),)
    """,
        prefix=own_dev_shm(size, setup),
    )

    [warning] = result.stderr.splitlines()
    assert "counts privately" in warning


def test_a_dev_shm_that_fills_up_turns_new_series_into_overflow_until_there_is_room():
    result = run_python(
        """
        import os
        from tests.support.calls import call
        from tests.support.metrics import scrape
        from tests.support.processes import eventually
        for number in range(1000):
            call(f"resource {number}")
        metrics = scrape("default")
        print(metrics.total("calls_total"), 0 < metrics.total("overflowed_calls_total") < 1000)
        os.unlink("/dev/shm/ballast")
        eventually(lambda: call("resource 999") or "resource 999" in scrape("default").by("resource"))
    """,
        prefix=own_dev_shm("3m", "fallocate -l 2m /dev/shm/ballast"),
    )

    assert (result.stdout, result.stderr) == ("1000 True\n", "")


def test_fuzzed_segments_are_read_or_refused():
    outcomes = {fuzz.try_one(seed) for seed in range(1500)}

    assert outcomes == {"read", "refused"}


def test_a_worker_survives_truncation_though_faulthandler_came_later(name):
    result = run_python("""
        import faulthandler, os, time, forkmeter
        from tests.support.calls import call
        call("a")
        faulthandler.enable()
        until = time.monotonic() + 0.6  # past the next periodic check
        while time.monotonic() < until:
            call("a")
        call("a")
        os.truncate(forkmeter._native.attached().path, 0)
        call("b")
    """)

    assert (scrape(name).by("resource"), "Fatal" in result.stderr) == ({"b": 1}, False)
