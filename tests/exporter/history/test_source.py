"""From the rings to the spool, on a manual clock."""

import random
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

import forkmeter
from forkmeter import _native
from forkmeter._segment import files
from forkmeter_collector._apps import Apps
from forkmeter_exporter._history import messages
from forkmeter_exporter._history.documents import HistoryError
from forkmeter_exporter._history.health import Health
from forkmeter_exporter._history.source import Source
from forkmeter_exporter._history.spool import Spool
from tests.support.calls import admitted, call
from tests.support.processes import eventually


class Recorder:
    def __init__(self, app, path, limit=2**30):
        self._arguments, self.health = (app, path, limit), Health()
        self.spool = Spool(Path(path))
        self.source = Source(Apps([app.name]), "web1", self.spool, limit, self.health)

    def restarted(self):
        self.source.close()
        return Recorder(*self._arguments)

    def documents(self):
        self.source.step(publish=True)
        waiting = (each for batch in self.spool.oldest(10**6).values() for each in batch)
        return [messages.read(messages.SOURCES, each.message).document for each in waiting]

    def seconds(self, figure="calls"):
        counted = Counter()
        for each in self.documents():
            for second, count in enumerate(getattr(each.seconds, figure), each.start):
                counted[each.resource, second] += count
        return +counted

    def lost(self, cause):
        return self.health.lost[cause,]


@pytest.fixture
def recorder(app, file):
    recorder = Recorder(app, file)
    with closing(recorder.source):
        recorder.source.step(publish=True)
        yield recorder


def test_a_document_has_every_figure_of_the_finished_seconds(app, recorder):
    start = int(app.now_ms) // 1000
    forkmeter.load_rules("flow", [{"resource": "a", "count": 2}])
    app.advance(seconds=7)
    for context in ("one", "two"):
        with (
            forkmeter.context(context),
            forkmeter.entry("a", origin="o", request_code=10, inbound=True) as entry,
        ):
            app.advance(ms=20)
            entry.add_traffic(received=5, sent=70)
            entry.fail()
    assert admitted("a", 3, origin="o", request_code=10, inbound=True) == 0
    assert recorder.documents() == []

    app.advance(seconds=1)
    (document,) = recorder.documents()

    assert (document.host, document.app, document.start) == ("web1", app.name, start)
    assert (document.resource, document.origin, document.request_code, document.inbound) == (
        "a",
        "o",
        "10",
        True,
    )
    assert [column[7] for column in document.seconds.columns] == [2, 3, 2, 2, 40_000]
    assert (sum(map(sum, document.seconds.columns)), document.received, document.sent) == (40_009, 10, 140)


def test_a_document_keeps_its_id_and_gets_a_higher_version_only_when_it_changes(app, recorder):
    versions = []
    for times in (1, 1, 0):
        call("a", times)
        app.advance(seconds=1)
        versions += recorder.documents()

    assert len({each.id for each in versions}) == 1
    assert versions[0].last_published < versions[1].last_published == versions[2].last_published


@pytest.mark.parametrize("seed", range(5))
def test_restarts_shorter_than_the_ring_leave_no_gap_and_no_duplicate(app, recorder, seed):
    chance, expected, sent = random.Random(seed), Counter(), 0
    for _ in range(40):
        for _ in range(chance.choice([1, 2, 3, 30, 61])):
            for resource in chance.sample("abcd", chance.randrange(3)):
                with forkmeter.entry(resource, count=(count := chance.randint(1, 9))) as entry:
                    entry.add_traffic(sent=(size := chance.randrange(1000)))
                expected[resource, int(app.now_ms) // 1000] += count
                sent += size
            app.advance(ms=chance.choice([300, 1000, 1000]))
        if chance.random() < 0.5:
            recorder = recorder.restarted()
        recorder.source.step(publish=chance.random() < 0.3)
    app.advance(seconds=1)

    with closing(recorder.source):
        assert recorder.seconds() == expected
        assert sum(each.sent for each in recorder.documents()) == sent


def test_calls_that_the_ring_has_forgotten_are_counted_as_lost(app, recorder, caplog):
    for _ in range(100):
        with forkmeter.entry("a") as entry:
            entry.add_traffic(received=3)
        app.advance(seconds=1)

    assert recorder.seconds().total() == _native.PAST_SECONDS
    assert recorder.lost("ring") == 100 - _native.PAST_SECONDS
    assert sum(each.received for each in recorder.documents()) == 3 * _native.PAST_SECONDS
    assert "history lost 38 calls" in caplog.text


def test_history_begins_with_what_the_ring_has_and_calls_nothing_lost(app, file):
    call("a", 5)
    call("idle", 5)
    app.advance(seconds=100)
    call("a", 2)
    app.advance(seconds=1)
    recorder = Recorder(app, file)
    with closing(recorder.source):
        assert recorder.seconds().total() == 2
        call("idle")
        app.advance(seconds=1)
        assert (recorder.seconds().total(), recorder.lost("ring")) == (3, 0)


def test_the_last_calls_before_a_reset_are_kept(live_app, file):
    recorder = Recorder(live_app, file)
    with closing(recorder.source):
        recorder.source.step(publish=True)
        call("a", 3)
        files.remove(live_app.name)
        call("a", 4)

        eventually(lambda: recorder.seconds().total(), 7)


def test_a_full_spool_drops_the_oldest_and_counts_their_calls(app, file):
    recorder = Recorder(app, file, limit=5000)
    with closing(recorder.source):
        for _ in range(20):
            call("a", 3)
            app.advance(seconds=30)
            recorder.source.step(publish=True)

        assert 0 < recorder.spool.backlog().bytes <= 5000
        assert recorder.seconds().total() + recorder.lost("spool") == 60
        assert ("a", int(app.now_ms) // 1000 - 30) in recorder.seconds()


def test_a_second_collector_stands_by_until_the_first_is_gone(app, file, recorder):
    second = Recorder(app, file)
    call("a")
    app.advance(seconds=1)
    with pytest.raises(HistoryError, match="another collector"):
        second.source.step(publish=True)
    assert recorder.seconds().total() == 1

    recorder.source.close()
    with closing(second.source):
        assert second.seconds().total() == 1


@pytest.mark.parametrize("hours", [1, 2, 30])
@pytest.mark.parametrize("read_at_once", [False, True])
def test_long_calls_that_end_together_keep_their_durations(app, recorder, hours, read_at_once):
    """Together they are more than a checkpoint's 40 bits can tell, as websockets are at a deploy."""
    sockets = [forkmeter.entry("socket", detached=True) for _ in range(200)]
    app.advance(seconds=3600 * hours)
    recorder.documents()
    for each in sockets:
        each.exit()
    if read_at_once:
        app.advance(seconds=1)
        call("socket")
    for _ in range(3):
        recorder.documents()
        with forkmeter.entry("socket"):
            app.advance(seconds=1)
        app.advance(seconds=1)

    assert recorder.seconds("microseconds").total() == (200 * 3600 * hours + 3) * 10**6


def test_a_version_that_is_spooled_while_an_older_one_is_being_sent_stays(app, recorder):
    call("a")
    app.advance(seconds=1)
    recorder.documents()
    being_sent = recorder.spool.oldest(1)
    call("a")
    app.advance(seconds=1)
    recorder.documents()

    recorder.spool.remove(being_sent)

    assert recorder.seconds().total() == 2
