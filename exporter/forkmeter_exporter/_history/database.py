"""The SQLite file that holds a spool, a queue, a source log and an index, or any of them.

Before SQLite 3.51.3, a checkpoint that begins just as another connection's write starts the write-ahead log afresh
can mark pages as copied that never were. SQLite's own locks let the two overlap, so each write and each checkpoint
also holds a lock of ours, and without it a connection cannot write. The checkpoint of a closing connection needs
none: SQLite makes it only while that connection has the whole file to itself.
"""

import os
import sqlite3
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from forkmeter_exporter._history import schema
from forkmeter_exporter._history.documents import HistoryError, NotNowError
from forkmeter_exporter._history.health import logger
from forkmeter_exporter._history.room import Need, Room

_BUSY_SECONDS = 10
_COURTESY_SECONDS = 0.1  # the wait of a checkpoint that can as well be left out
_POLL_SECONDS = 0.005
# A block ends somewhere inside a page, and the rest of that page is often wasted.
_PAGE_SIZE = 1024
# The longer the write-ahead log, the more often a page changes in it before it is copied to the file.
_LONGEST_LOG = 16 * 2**20


def pragma(connection: sqlite3.Connection, name: str) -> int:
    return int(connection.execute(f"PRAGMA {name}").fetchone()[0])


def tables(connection: sqlite3.Connection) -> set[str]:
    return {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}


def _is_empty(connection: sqlite3.Connection) -> bool:
    select = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    return not any(connection.execute(select).fetchone())


class _Unmetered(sqlite3.Connection):
    """A collector may be started under `forkmeter run`, but is no part of the app."""

    _forkmeter_unmetered = True


class Database:
    """The base of each SQLite part. `patience` is the most seconds that one use of it may compute for.

    A file of version 1 is read as it is, and upgraded by the first write.
    """

    def __init__(self, path: Path, *, create: bool = True, patience: float | None = None) -> None:
        self.path = path
        self._create, self._patience, self._deadline = create, patience, float("inf")
        self._connection: sqlite3.Connection | None = None
        self._is_alone = False

    def _connect(self) -> sqlite3.Connection:
        if not self._create and not self.path.exists():
            raise HistoryError(f"there is no history in {self.path}: the file does not exist")
        # The first to open the file makes another beside it, even to read.
        if (room := Room(self.path)).free < room.unit // 8 and not Path(
            f"{self.path.resolve()}-shm"
        ).exists():
            room.spend_reserve()
        # The owner only says when it is done with one thread, so it may go on in another.
        self._connection = connection = sqlite3.connect(
            self.path.absolute(),
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            factory=_Unmetered,
        )
        if self._create and _is_empty(connection):
            self._make_tables(connection)
        if pragma(connection, "application_id") != schema.APPLICATION_ID:
            raise HistoryError(f"{self.path} is not a forkmeter history")
        self._version(connection)
        if self._create and connection.execute("PRAGMA journal_mode").fetchone() != ("wal",):
            with self.alone(connection):
                connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA query_only = ON")
        # A power cut can undo the last transactions, but only whole and newest first.
        connection.execute("PRAGMA synchronous = NORMAL")
        # Some builds overwrite whatever is deleted, which takes as many writes again, and room.
        connection.execute("PRAGMA secure_delete = OFF")
        return connection

    def _make_tables(self, connection: sqlite3.Connection) -> None:
        with self.alone(connection), connection:
            connection.executescript(f"PRAGMA page_size = {_PAGE_SIZE}; PRAGMA auto_vacuum = INCREMENTAL")
            connection.execute("BEGIN IMMEDIATE")
            if _is_empty(connection):
                schema.create(connection)

    def _version(self, connection: sqlite3.Connection) -> int:
        if not 1 <= (version := pragma(connection, "user_version")) <= schema.VERSION:
            raise HistoryError(
                f"{self.path} has version {version}, but this release reads 1 to {schema.VERSION}"
            )
        return version

    @contextmanager
    def connected(self) -> Iterator[sqlite3.Connection]:
        """Outside any transaction, and only to read."""
        self._deadline = time.monotonic() + (self._patience or float("inf"))
        try:
            connection = self._connection or self._connect()
            if self._patience:
                connection.set_progress_handler(self._is_late, 1_000_000)
            yield connection
        except HistoryError:
            self.close()
            raise
        except (sqlite3.Error, OSError, zlib.error) as error:
            explained = self._explain(error)
            self.close()
            raise explained from None

    @contextmanager
    def alone(self, connection: sqlite3.Connection, wait: float | None = None) -> Iterator[None]:
        """Let the connection write, while no other thread or process writes or checkpoints.

        A commit must be inside too, since SQLite makes its automatic checkpoints then.
        """
        if self._is_alone:
            yield
            return
        with closing(Turn(self.path, "writer")) as turn:
            turn.wait(wait or _BUSY_SECONDS)
            connection.execute("PRAGMA query_only = OFF")
            self._is_alone = True
            try:
                yield
            finally:
                self._is_alone = False
                if self._connection is connection:
                    connection.execute("PRAGMA query_only = ON")

    def _is_late(self) -> bool:
        return time.monotonic() > self._deadline

    def mind_patience(self) -> None:
        """For a loop that computes in Python, where SQLite cannot interrupt it."""
        if self._is_late():
            raise TimeoutError

    def _explain(self, error: Exception) -> HistoryError:
        if self._is_late():
            return HistoryError(
                f"{self.path}: no answer within {self._patience:g} s; ask for less, or use `forkmeter history query`"
            )
        if not self.path.parent.is_dir():
            return HistoryError(f"{self.path}: its directory does not exist")
        with suppress(OSError):
            room = Room(self.path)
            if "disk is full" in str(error) or (
                room.free < room.unit // 8 and "not a database" not in str(error)
            ):
                room.spend_reserve()
                self.empty_log()
                return self._full()
        return HistoryError(f"{self.path}: {error}")

    def _full(self) -> NotNowError:
        return NotNowError(f"{self.path}: the disk is full")

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """All that is read inside is of one moment."""
        with self.connected() as connection:
            connection.execute("BEGIN")
            try:
                self._version(connection)
                yield connection
            finally:
                if self._connection is connection:  # a generator can outlive its connection
                    connection.rollback()

    @contextmanager
    def writing(self, need: Need = Need.PASSAGE, size: int = 0) -> Iterator[sqlite3.Connection]:
        """`size` is about how many bytes it will add."""
        self.upgrade()
        with self.connected() as connection, self.alone(connection), connection:
            self.make_way(connection, need, size)
            connection.execute("BEGIN IMMEDIATE")
            self._version(connection)
            yield connection

    def make_way(self, connection: sqlite3.Connection, need: Need, size: int = 0) -> Room:
        """Before a write: refuse it if room is short, and fit the write-ahead log to what there is."""
        room, page_size = Room(self.path), pragma(connection, "page_size")
        # The log cannot be used again until the file has grown by this much.
        owed = max(pragma(connection, "page_count") * page_size - self.path.stat().st_size, 0)
        if not need:
            if room.free - owed < room.unit // 2:
                room.spend_reserve()
        elif not room.has(size + owed - pragma(connection, "freelist_count") * page_size, need):
            self.empty_log()
            raise self._full()
        elif self._create:
            room.keep_reserve()
        longest = min(room.free // 8, _LONGEST_LOG)
        connection.execute(f"PRAGMA journal_size_limit = {longest + room.unit // 4}")
        connection.execute(
            f"PRAGMA wal_autocheckpoint = {1 if owed > room.unit // 2 else longest // page_size + 1}"
        )
        return room

    def _checkpoint(self, connection: sqlite3.Connection) -> None:
        with suppress(sqlite3.Error, OSError), self.alone(connection, _COURTESY_SECONDS):
            connection.execute(f"PRAGMA busy_timeout = {_COURTESY_SECONDS * 1000:.0f}")
            try:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            finally:
                connection.execute(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000}")

    def empty_log(self) -> None:
        """Copy the write-ahead log to the file and give its space back, unless somebody is using it."""
        with suppress(sqlite3.Error, ModuleNotFoundError):  # Windows has no lock, and only reads
            # The first release may be writing to a file of version 1, and knows nothing of the lock.
            if self._connection and pragma(self._connection, "user_version") == schema.VERSION:
                self._checkpoint(self._connection)

    def upgrade(self) -> None:
        """Open the file, and bring it to this release's version."""
        with self.connected() as connection:
            if self._version(connection) == schema.VERSION:
                return
            with self.alone(connection), closing(Turn(self.path, "source")) as turn, connection:
                if self._version(connection) == schema.VERSION:
                    return
                if not turn.take():
                    raise NotNowError(f"a collector of the first release is using {self.path}; stop it first")
                self._checkpoint(connection)
                connection.execute("BEGIN IMMEDIATE")
                schema.upgrade(connection)
            logger.info("upgraded %s to version %d", self.path, schema.VERSION)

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
        import fcntl  # here, so that Windows can read a history

        if self._fd is None:
            fd = os.open(self._path, os.O_RDONLY | os.O_CREAT, 0o644)
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._fd = fd
            except BlockingIOError:
                os.close(fd)
        return self._fd is not None

    def wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self.take():
            if time.monotonic() > deadline:
                raise TimeoutError(f"another writer has kept it locked for {seconds:g} s")
            time.sleep(_POLL_SECONDS)

    def close(self) -> None:
        fd, self._fd = self._fd, None
        if fd is not None:
            os.close(fd)
