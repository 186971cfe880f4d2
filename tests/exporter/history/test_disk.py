"""History on a real disk that is too small, and how much it writes. The clock is manual."""

import json
import random
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

import forkmeter
from forkmeter_collector._apps import Apps
from forkmeter_exporter._history import messages, source
from forkmeter_exporter._history.consumer import Consumer
from forkmeter_exporter._history.documents import NotNowError
from forkmeter_exporter._history.health import Health
from forkmeter_exporter._history.rates import NoRates
from forkmeter_exporter._history.target import Target
from tests.support.calls import call
from tests.support.history import NOON, calls_in, compact, fill, on_a_small_disk, total, varied
from tests.support.processes import eventually
from tests.support.tools import own_dev_shm


class Stages(ExitStack):
    """The collector's jobs, taken in turn. A message that fails goes straight to the failure log."""

    def __init__(self, file, app=None):
        super().__init__()
        target, self.health = Target(str(file), create=True), Health()
        self.spool, self.queue, self.index = target.spool(), target.queue(), target.index()
        self.source = app and source.Source(Apps([app.name]), "web1", self.spool, 2**30, self.health)
        self.consumer = Consumer(self.queue, target.source_log(), self.index, NoRates(), 0, self.health)
        self.callback(self.consumer.close)
        self.callback((self.source or self.spool).close)

    def drain(self):
        while source.forward(self.spool, self.queue, self.health) + self.consumer.step(0):
            pass

    def step(self, publish=True):
        """Returns whether there was room."""
        with suppress(NotNowError):
            self.drain()
            self.source.step(publish)
            self.drain()
            return True
        return False


@pytest.fixture
def on_disk(app, children, tmp_path):
    """Runs a function of the app and a history file, which is on a disk of 4 MiB."""
    child = on_a_small_disk(children, tmp_path / "disk", "4m")
    return lambda function, *arguments: child.run(function, app, tmp_path / "disk/history.db", *arguments)


def outgrow_the_disk(app, file):
    with Stages(file, app) as stages:
        assert stages.step()
        documents = varied(1, 200)
        with pytest.raises(NotNowError, match="the disk is full"):
            for minute in range(1000):
                for each in documents:
                    each.start = NOON + 60 * minute
                    each.id = f"{each.start}-{each.id.partition('-')[2]}"
                stages.queue.publish(messages.SOURCES, list(map(messages.source, documents)))
                stages.drain()
        call("a", 3)
        app.advance(seconds=1)
        assert not stages.step()

        stages.index.expire(NOON + 60 * 20)

        assert stages.step() and total(str(file), resource="a") == 3
        assert total(str(file)) - 3 in [calls_in(documents) * (minute - 20 + each) for each in (0, 1)]
        assert stages.queue.depth(messages.FAILURES) == 0


def test_history_that_fills_its_disk_goes_on_when_old_minutes_expire(on_disk):
    on_disk(outgrow_the_disk)


def lose_the_disk_to_another(app, file, restart):
    old, new = varied(30, 200), varied(1, 200, start=NOON + 3600)
    with Stages(file, app) as stages:
        for at in range(0, len(old), 200):
            stages.queue.publish(messages.SOURCES, list(map(messages.source, old[at : at + 200])))
            stages.drain()
        stages.queue.publish(messages.SOURCES, list(map(messages.source, new)))
        stages.index.empty_log()
        if restart:
            stages.close()
        fill(file.parent)
        with Stages(file, app) as stages:
            assert not any(stages.step() for _ in range(3))
            assert total(str(file)) == calls_in(old)

            stages.index.expire(NOON + 3600)

            assert stages.step() and total(str(file)) == calls_in(new)
            assert Path(f"{file}-reserve").stat().st_blocks


@pytest.mark.parametrize("restart", [False, True])
def test_history_makes_its_own_room_on_a_disk_that_something_else_filled(on_disk, restart):
    on_disk(lose_the_disk_to_another, restart)


def catch_up(app, file, is_killed):
    source._OLD_AT_ONCE, made = 100, 0
    with Stages(file, app) as stages:
        assert stages.step()
        filler = fill(file.parent)
        for _ in range(60):
            for number in range(20):
                call(f"r{number}")
            made += 20
            app.advance(seconds=30)
            with pytest.raises(NotNowError):
                stages.source.step(True)
        filler.unlink()
        assert stages.step() and 0 < total(str(file)) < made
        if not is_killed:
            assert all(stages.step() for _ in range(5)) and total(str(file)) == made
    for lost in (made - total(str(file)), 0):
        with Stages(file, app) as stages:
            assert stages.step() and sum(stages.health.lost.values()) == lost


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_long_outage_is_made_up_in_pieces_and_a_kill_meanwhile_is_counted(on_disk, is_killed):
    on_disk(catch_up, is_killed)


def test_a_collector_starts_on_a_full_disk(live_app, servers, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    setup = f"umount /dev/shm && mount -t tmpfs -o size=4m tmpfs {disk} && fallocate -l 4MiB {disk}/filler"
    arguments = ["--app", live_app.name, "--history", disk / "h.db", "--history-interval=1"]
    collector = servers.collector(*arguments, prefix=own_dev_shm(setup=setup))
    call("a", 3)
    eventually(lambda: "history cannot record: " in collector.get("/healthz"))
    assert ("the disk is full" in collector.log, collector.scrape().total("calls_total")) == (True, 3)

    Path(f"/proc/{collector.process.pid}/root{disk}/filler").unlink()

    eventually(lambda: collector.request("/history?since=1h").status, 200)
    eventually(lambda: [row["calls"] for row in json.loads(collector.get("/history?since=1h"))], [3])
    eventually(lambda: collector.get("/healthz"), "ok\n")


def bytes_written_in_a_minute(app, file, series):
    chance = random.Random(1)
    with Stages(file, app) as stages:
        for second in range(120):
            if second == 60:
                before = psutil.Process().io_counters().write_chars
            calls = [
                forkmeter.entry(f"/route/{n}", count=chance.randint(1, 50), detached=True)
                for n in range(series)
            ]
            chance.shuffle(calls)
            for each in calls:
                app.advance(ms=0.3)
                each.add_traffic(sent=chance.randrange(100_000))
                each.exit()
            app.advance(ms=1000 - 0.3 * series)
            if second % 2:
                assert stages.step(publish=second % 10 == 3)
        compact(file)
        stages.index.empty_log()
        return psutil.Process().io_counters().write_chars - before


@pytest.mark.endurance
@pytest.mark.long
def test_busy_series_cause_under_a_fifth_of_the_first_releases_writes(app, file):
    """It writes 3.4 MB a second for 2,000."""
    assert bytes_written_in_a_minute(app, file, 500) / 500 < 3.4e6 / 5 * 60 / 2000
