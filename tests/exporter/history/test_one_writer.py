"""No write meets another connection's checkpoint, which can corrupt the file before SQLite 3.51.3."""

import fcntl
import os
import sqlite3
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from forkmeter_exporter._history import database
from forkmeter_exporter._history.backends.sqlite import SqliteQueue
from forkmeter_exporter._history.database import Database, Turn
from forkmeter_exporter._history.documents import HistoryError, NotNowError
from forkmeter_exporter._history.messages import SOURCES
from tests.support.history import write_first_format
from tests.support.processes import eventually

# The bytes of the -shm file that SQLite locks, as its description of the WAL-index gives them.
WRITING, CHECKPOINTING = 120, 121
FLOCK = struct.Struct("hhqqi4x")


def is_locked(file, byte):
    """For a process that has no connection, since closing the file would end its locks."""
    with open(f"{file}-shm", "rb") as index:
        answer = fcntl.fcntl(index, fcntl.F_GETLK, FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, byte, 1, 0))
    return FLOCK.unpack(answer)[0] != fcntl.F_UNLCK


def publish(file, times=1):
    with closing(SqliteQueue(Path(file))) as queue:
        for _ in range(times):
            queue.publish(SOURCES, [b"message"])


def empty_log(file):
    with closing(Database(Path(file))) as each, each.connected():
        each.empty_log()


@pytest.fixture(params=["thread", "process"])
def elsewhere(request, children):
    """Ask for it before opening a connection, which must not be forked."""
    if request.param == "process":
        yield children.fork().run
    else:
        with ThreadPoolExecutor(1) as pool:
            yield lambda *call: pool.submit(*call).result()


def test_nobody_writes_during_the_checkpoint_that_follows_a_commit(file, children, monkeypatch):
    monkeypatch.setattr(database, "_LONGEST_LOG", 0)
    monkeypatch.setattr(database, "_BUSY_SECONDS", 0.2)
    publish(file)
    writer = children.fork().begin(publish, file, 10**9)
    eventually(Path(f"{file}-shm").exists)

    def is_stopped_in_a_checkpoint():
        writer.resume()
        eventually(lambda: is_locked(file, CHECKPOINTING))
        writer.stop()
        return is_locked(file, CHECKPOINTING) and not is_locked(file, WRITING)

    eventually(is_stopped_in_a_checkpoint)

    with pytest.raises(HistoryError, match="another writer has kept it locked"):
        publish(file)
    writer.kill()
    publish(file)


def test_nobody_checkpoints_during_a_write(elsewhere, file):
    with closing(SqliteQueue(Path(file))) as queue:
        queue.publish(SOURCES, [os.urandom(50_000)])
        size = os.path.getsize(file)

        with queue.writing():
            elsewhere(empty_log, file)
            assert os.path.getsize(file) == size

        elsewhere(empty_log, file)
        assert os.path.getsize(file) > size


def test_a_connection_cannot_write_without_the_lock(embedded):
    embedded.queue.publish(SOURCES, [b"message"])

    for _ in ("after a write", "newly opened"):
        with pytest.raises(HistoryError, match="readonly"), embedded.queue.connected() as connection:
            connection.execute("DELETE FROM queue")


@contextmanager
def first_release_writing(file):
    """As its collector does, which takes no lock but its own turn."""
    write_first_format(file)
    with closing(Turn(Path(file), "source")) as turn, closing(sqlite3.connect(file)) as connection:
        assert turn.take()
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE more AS SELECT zeroblob(100000)")
        yield


def test_a_file_that_the_first_release_is_writing_is_never_checkpointed(file):
    with first_release_writing(file), closing(Database(Path(file))) as ours:
        with pytest.raises(NotNowError, match="stop it first"):
            ours.upgrade()
        empty_log(file)

        assert os.path.getsize(f"{file}-wal") > 100_000
