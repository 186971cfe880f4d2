"""A file of the first release becomes one of this release, whatever happens on the way."""

import os
import random
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from forkmeter_exporter._history import messages
from forkmeter_exporter._history.database import Database, Turn, pragma, tables
from forkmeter_exporter._history.documents import NotNowError, Rate, Rated
from forkmeter_exporter._history.parts import Selection
from forkmeter_exporter._history.storage import compaction, minutes
from forkmeter_exporter._history.target import Target
from tests.support.calls import call
from tests.support.history import (
    EVER,
    NOON,
    ask,
    calls_in,
    compact,
    fill,
    history,
    on_a_small_disk,
    total,
    varied,
    write_first_format,
)
from tests.support.processes import eventually, forked

RATE = Rate({"team": "red"}, ["a", "b"], 0.25, 2)


def first_release(file, count, series):
    documents = varied(count, series)
    write_first_format(file, documents, [Rated(each, RATE) for each in documents])
    return documents


def assert_whole(file, documents):
    target, by_id = Target(str(file)), {each.id: each for each in documents}
    with closing(target.source_log()) as log, closing(target.index()) as index:
        assert log.latest(list(log.ids(*EVER))) == by_id
        rated = list(index.scan(Selection(*EVER)))
    assert len(rated) == len(documents) and all(
        each == Rated(by_id[each.document.id], RATE) for each in rated
    )


def is_converted(file):
    with closing(Database(Path(file), create=False)) as database, database.reading() as connection:
        return "documents" not in tables(connection) and pragma(connection, "auto_vacuum") != 0


def test_questions_have_the_same_answers_at_every_step_and_asking_changes_nothing(file):
    documents = first_release(file, 3, 200)
    original = Path(file).read_bytes()

    def answers():
        with closing(Target(file).index()) as index:
            return [
                ask(index, *by, between=(NOON + 30, NOON + 180), **labels)
                for by in ([], ["tag", "minute"], ["inbound", "team", "resource"], ["hour", "day"])
                for labels in ({}, {"resource": "r7"})
            ]

    expected = answers()
    assert history("failures", file, "--json") == []
    assert Path(file).read_bytes() == original
    with closing(Database(Path(file))) as database:
        while compaction.step(database, time.time()):
            assert answers() == expected

    assert is_converted(file)
    assert_whole(file, documents)
    assert os.path.getsize(file) < len(original) / 4


@pytest.mark.long
def test_kills_at_any_moment_lose_and_double_nothing(file, monkeypatch):
    monkeypatch.setattr(minutes, "BLOCK", 25)
    chance, kills = random.Random(1), 0
    for _ in range(3):
        for leftover in Path(file).parent.glob("history.db*"):
            leftover.unlink()
        documents, longest = first_release(file, 4, 100), 0.002
        while not is_converted(file):
            with forked(compact, file):
                time.sleep(chance.uniform(0, longest := longest * 1.2))  # the random instant
            kills += 1
            assert_whole(file, documents)

    assert kills > 10


def convert_on_a_full_disk(disk, leave):
    file = disk / "history.db"
    documents = first_release(file, 10, 200)
    before, filler = file.stat().st_size, fill(disk, leave)

    for _ in range(3):
        with suppress(NotNowError):
            compact(file)
    was_converted = is_converted(file) if leave else False
    filler.unlink()
    assert_whole(file, documents)
    compact(file)

    assert_whole(file, documents)
    assert not was_converted and is_converted(file) and file.stat().st_size < before / 5


@pytest.mark.parametrize("leave", [0, 40_000, 300_000, 1_200_000])
def test_a_full_disk_only_delays_it(children, tmp_path, leave):
    on_a_small_disk(children, tmp_path / "disk", "16m").run(convert_on_a_full_disk, tmp_path / "disk", leave)


def test_a_collector_waits_for_that_of_the_first_release_and_then_converts_its_file(live_app, servers, file):
    documents = first_release(file, 2, 200)
    with closing(Turn(Path(file), "source")) as turn, closing(sqlite3.connect(file)) as their_consumer:
        assert turn.take()
        collector = servers.collector("--app", live_app.name, "--history", file, "--history-interval=1")
        eventually(lambda: "first release is using" in collector.get("/healthz"))
        assert (total(file), pragma(their_consumer, "user_version")) == (calls_in(documents), 1)
        call("a", 3)
        turn.close()

        eventually(lambda: total(file), calls_in(documents) + 3)
        with pytest.raises(sqlite3.OperationalError, match="no such table"):
            their_consumer.execute("SELECT body FROM messages")
    eventually(lambda: is_converted(file))
    eventually(lambda: collector.get("/healthz"), "ok\n")


def test_messages_of_both_versions_are_delivered_in_order(file):
    write_first_format(file)
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute("INSERT INTO messages VALUES (NULL, ?, 0, ?)", (messages.SOURCES, b"old"))

    with closing(Target(file).queue()) as queue:
        queue.publish(messages.SOURCES, [b"new", b"newer"])
        assert queue.depth(messages.SOURCES) == 3
        queue.acknowledge(first := queue.receive([messages.SOURCES], 2, 0))
        rest = queue.receive([messages.SOURCES], 2, 0)

    assert [each.body for each in (*first, *rest)] == [b"old", b"new", b"newer"]
