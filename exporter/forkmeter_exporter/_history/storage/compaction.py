"""Keep a SQLite file small. Each step is one transaction, so a kill or a full disk undoes at most that step."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from sqlite3 import Connection

from forkmeter_collector._errors import warn_once
from forkmeter_exporter._history.database import Database, pragma, tables
from forkmeter_exporter._history.health import logger
from forkmeter_exporter._history.room import Need, Room
from forkmeter_exporter._history.storage import first_format, minutes

# By then a minute has had its last version, at any --history-interval.
_SETTLED_SECONDS = 125
_INCREMENTAL = 2  # a value of auto_vacuum


@contextmanager
def _taking_turns() -> Iterator[None]:
    """Leave the lock free for as long as it was held. Waiters poll, and would never find it so."""
    began = time.monotonic()
    yield
    time.sleep(min(time.monotonic() - began, 1))


def _free_bytes(connection: Connection) -> int:
    return pragma(connection, "freelist_count") * pragma(connection, "page_size")


def _can_shrink(connection: Connection) -> bool:
    return pragma(connection, "auto_vacuum") == _INCREMENTAL


def _shrink(database: Database) -> None:
    """Move the file's last pages into its free ones, and cut it short."""
    while True:
        with _taking_turns(), database.connected() as connection:
            if not (_can_shrink(connection) and _free_bytes(connection)):
                return
            with database.alone(connection):
                room = database.make_way(connection, Need.NOTHING)
                pages = max(room.unit // 4 // pragma(connection, "page_size"), 1)
                connection.executescript(f"PRAGMA incremental_vacuum({pages})")


def expire(database: Database, before: int) -> None:
    """Delete these minutes from the source log and the index alike, and give their space back."""
    has_deleted = False
    while True:
        with database.reading() as connection:
            has_rows = "documents" in tables(connection) and first_format.has_expired(connection, before)
            if not (has_rows or ("blocks" in tables(connection) and minutes.has_expired(connection, before))):
                break
        with _taking_turns(), database.writing(Need.NOTHING) as connection:
            if "documents" in tables(connection):
                first_format.expire_some(connection, before)
            minutes.expire_some(connection, before)
        # At once, since SQLite searches its list of free pages for each page that it gives back.
        _shrink(database)
        has_deleted = True
    if has_deleted:
        database.empty_log()


def _convert_some(database: Database) -> bool:
    with database.reading() as connection:
        if "documents" not in tables(connection):
            return False
    with database.writing(Need.NOTHING) as connection:
        if "documents" not in tables(connection):
            return False
        if ids := first_format.oldest_ids(connection, minutes.BLOCK):
            minutes.put(connection, first_format.take(connection, ids))
            return True
        for table in first_format.TABLES:
            connection.execute(f"DROP TABLE {table}")
    logger.info("all the documents in %s are converted", database.path)
    return True


def _merge_some(database: Database, now: float) -> bool:
    with database.reading() as connection:
        if (start := minutes.untidy_minute(connection, now - _SETTLED_SECONDS)) is None:
            return False
    with database.writing(Need.NOTHING) as connection:
        minutes.merge(connection, start)
    return True


def _rebuild(database: Database) -> bool:
    """A file that began as version 1 cannot shrink until it has been written anew."""
    with database.connected() as connection:
        if _can_shrink(connection):
            return False
        room = Room(database.path)
        # SQLite writes a temporary copy, perhaps on this disk, and another to the write-ahead log.
        in_use = pragma(connection, "page_count") * pragma(connection, "page_size") - _free_bytes(connection)
        if not room.has(2 * in_use, Need.ENTRY):
            warn_once(
                f"{database.path} reuses its free space, but cannot give it back until the disk has room "
                "for twice the history in it"
            )
            return False
        with database.alone(connection):
            connection.executescript(f"PRAGMA auto_vacuum = {_INCREMENTAL}; VACUUM")
    database.empty_log()
    return True


def _give_back(database: Database) -> bool:
    """What a backlog left free, for example. A little is kept, as the next writes would ask for it again."""
    with database.reading() as connection:
        if not _can_shrink(connection) or _free_bytes(connection) <= 2 * Room(database.path).unit:
            return False
    _shrink(database)
    database.empty_log()
    return True


def step(database: Database, now: float) -> bool:
    """Do a little. Returns whether there was anything to do."""
    database.upgrade()
    with _taking_turns():
        return (
            _convert_some(database)
            or _merge_some(database, now)
            or _rebuild(database)
            or _give_back(database)
        )
