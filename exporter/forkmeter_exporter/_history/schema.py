"""The tables of a SQLite file, and the step from version 1 to version 2."""

import zlib
from sqlite3 import Connection

from forkmeter_exporter._history import batches

VERSION = 2
APPLICATION_ID = 0x464B4D48  # "FKMH"

# A row of `queue` has `count` messages, packed together. With no count it is one message, as version 1 wrote it.
_SINCE_VERSION_1 = """
CREATE TABLE queue (
    number INTEGER PRIMARY KEY AUTOINCREMENT, queue TEXT NOT NULL, due REAL NOT NULL, body BLOB NOT NULL,
    count INTEGER
);
CREATE INDEX messages_by_due ON queue (queue, due)
"""

# batches.py and spool.py describe the first three, and storage/ the rest.
_SINCE_VERSION_2 = f"""
CREATE TABLE batches (
    number INTEGER PRIMARY KEY AUTOINCREMENT, start INTEGER NOT NULL, since REAL NOT NULL, count INTEGER NOT NULL,
    calls INTEGER NOT NULL, size INTEGER NOT NULL, data BLOB NOT NULL
);
CREATE INDEX batches_by_start ON batches (start);
CREATE TABLE journal (number INTEGER PRIMARY KEY, name TEXT NOT NULL, is_whole INTEGER NOT NULL, data BLOB NOT NULL);
CREATE TABLE unsaved (calls INTEGER NOT NULL);
INSERT INTO unsaved VALUES (0);
CREATE TABLE series (
    number INTEGER PRIMARY KEY, last_day INTEGER NOT NULL, suffix TEXT NOT NULL,
    host TEXT NOT NULL, app TEXT NOT NULL, resource TEXT NOT NULL, inbound INTEGER NOT NULL,
    origin TEXT NOT NULL, request_code TEXT NOT NULL
);
CREATE INDEX series_by_suffix ON series (suffix);
CREATE INDEX series_by_last_day ON series (last_day);
CREATE TABLE blocks (
    number INTEGER PRIMARY KEY, start INTEGER NOT NULL, untidy_since REAL, series BLOB NOT NULL, entries BLOB NOT NULL
);
CREATE INDEX blocks_by_start ON blocks (start);
CREATE INDEX untidy_blocks ON blocks (untidy_since) WHERE untidy_since IS NOT NULL;
CREATE TABLE seconds (number INTEGER PRIMARY KEY, data BLOB NOT NULL);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {VERSION}
"""


def _run(connection: Connection, script: str) -> None:
    """Inside the caller's transaction, which `executescript` would end."""
    for statement in script.split(";"):
        connection.execute(statement)


def create(connection: Connection) -> None:
    _run(connection, f"{_SINCE_VERSION_1}; {_SINCE_VERSION_2}")


def upgrade(connection: Connection) -> None:
    """It is quick for a history of any size, whose documents stay where they are until compaction converts them.

    A process of the first release that has the file open loses its tables, and so stops using it.
    """
    _run(
        connection,
        f"ALTER TABLE messages RENAME TO queue; ALTER TABLE queue ADD count INTEGER; {_SINCE_VERSION_2}",
    )
    for name, state in connection.execute("SELECT name, state FROM ledgers").fetchall():
        connection.execute("INSERT INTO journal VALUES (NULL, ?, 1, ?)", (name, zlib.compress(state)))
    (since,) = connection.execute("SELECT min(since) FROM spool").fetchone()
    waiting = connection.execute("SELECT id, last_published, calls, message FROM spool ORDER BY id")
    batches.append(connection, map(batches.Waiting._make, waiting), since)
    _run(connection, "DROP TABLE ledgers; DROP TABLE spool")
