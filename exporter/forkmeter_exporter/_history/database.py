"""The SQLite file that holds a spool, a queue, a source log and an index, or any of them."""

import fcntl
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from forkmeter_exporter._history.documents import HistoryError

VERSION = 1

_APPLICATION_ID = 0x464B4D48  # "FKMH"
_BUSY_SECONDS = 10

# Ids begin with their minute, so rows are added at one end of each table and expire at the other.
_SCHEMA = """
CREATE TABLE ledgers (name TEXT PRIMARY KEY, state BLOB NOT NULL);
CREATE TABLE spool (
    id TEXT PRIMARY KEY, last_published INTEGER NOT NULL, since REAL NOT NULL, calls INTEGER NOT NULL,
    size INTEGER NOT NULL, message BLOB NOT NULL
);
CREATE INDEX spool_by_size ON spool (id, size, since);
CREATE TABLE messages (
    number INTEGER PRIMARY KEY AUTOINCREMENT, queue TEXT NOT NULL, due REAL NOT NULL, body BLOB NOT NULL
);
CREATE INDEX messages_by_due ON messages (queue, due);
CREATE TABLE sources (
    id TEXT PRIMARY KEY, start INTEGER NOT NULL, last_published INTEGER NOT NULL, document BLOB NOT NULL
);
CREATE INDEX sources_by_start ON sources (start);
CREATE TABLE documents (
    id TEXT PRIMARY KEY, start INTEGER NOT NULL, last_published INTEGER NOT NULL,
    host TEXT NOT NULL, app TEXT NOT NULL, resource TEXT NOT NULL, inbound INTEGER NOT NULL,
    origin TEXT NOT NULL, request_code TEXT NOT NULL,
    passed INTEGER NOT NULL, blocked INTEGER NOT NULL, calls INTEGER NOT NULL, errors INTEGER NOT NULL,
    microseconds INTEGER NOT NULL, received INTEGER NOT NULL, sent INTEGER NOT NULL, price REAL NOT NULL,
    rate TEXT NOT NULL, seconds BLOB NOT NULL
);
CREATE INDEX documents_by_start ON documents (start)
"""


class Database:
    """The base of each SQLite part. `patience` is the most seconds that one use of it may compute for."""

    def __init__(self, path: Path, *, create: bool = True, patience: float | None = None) -> None:
        self.path = path
        self._create, self._patience = create, patience
        self._connection: sqlite3.Connection | None = None

    def _connect(self) -> sqlite3.Connection:
        if not self._create and not self.path.exists():
            raise HistoryError(f"there is no history in {self.path}: the file does not exist")
        # The owner only says when it is done with one thread, so it may go on in another.
        self._connection = connection = sqlite3.connect(
            self.path.absolute(), timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        if self._create and self._stamp() == (0, 0, 0):
            connection.execute("BEGIN IMMEDIATE")
            if self._stamp() == (0, 0, 0):
                for statement in _SCHEMA.split(";"):
                    connection.execute(statement)
                connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                connection.execute(f"PRAGMA user_version = {VERSION}")
            connection.execute("COMMIT")
        application, version, _ = self._stamp()
        if application != _APPLICATION_ID:
            raise HistoryError(f"{self.path} is not a forkmeter history")
        if version != VERSION:
            raise HistoryError(f"{self.path} has version {version}, but this release reads version {VERSION}")
        if self._create:
            connection.execute("PRAGMA journal_mode = WAL")
        # A power cut can undo the last transactions, but only whole and newest first.
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute(f"PRAGMA journal_size_limit = {32 * 2**20}")
        return connection

    def _stamp(self) -> tuple[int, int, int]:
        assert self._connection
        stamp: tuple[int, int, int] = self._connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        return stamp

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        deadline = time.monotonic() + (self._patience or float("inf"))
        try:
            connection = self._connection or self._connect()
            if self._patience:
                connection.set_progress_handler(lambda: time.monotonic() > deadline, 1_000_000)
            yield connection
        except HistoryError:
            self.close()
            raise
        except (sqlite3.Error, OSError) as error:
            self.close()
            raise HistoryError(f"{self.path}: {self._cause(error, deadline)}") from None

    def _cause(self, error: Exception, deadline: float) -> str:
        if time.monotonic() > deadline:
            return f"no answer within {self._patience:g} s; ask for less, or use `forkmeter history query`"
        if not self.path.parent.is_dir():
            return "its directory does not exist"
        if not os.statvfs(self.path.parent).f_bavail:
            return "the disk is full"
        return str(error)

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with self.reading() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    def check(self) -> None:
        with self.reading():
            pass

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()


class Turn:
    """A lock that ends with its process. It has its own file, as closing the database's would end SQLite's."""

    def __init__(self, database: Path, role: str) -> None:
        self._path = f"{database.resolve()}-{role}.lock"
        self._fd: int | None = None

    def take(self) -> bool:
        if self._fd is None:
            fd = os.open(self._path, os.O_RDONLY | os.O_CREAT, 0o644)
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._fd = fd
            except BlockingIOError:
                os.close(fd)
        return self._fd is not None

    def give_up(self) -> None:
        fd, self._fd = self._fd, None
        if fd is not None:
            os.close(fd)
