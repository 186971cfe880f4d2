"""Where documents wait for the queue, and where the ledgers that gave them are kept."""

import sqlite3
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from forkmeter_collector._ledger import Ledger
from forkmeter_exporter._history.database import Database


class Waiting(NamedTuple):
    id: str
    last_published: int
    calls: int  # those that no earlier version took to the queue
    message: bytes


class Backlog(NamedTuple):
    documents: int
    bytes: int
    seconds: float


def name_of(app: str, identity: int) -> str:
    return f"{app}/{identity:x}"


class Spool(Database):
    """It has each document once: a newer version takes the place of one that is still waiting."""

    def ledgers(self) -> dict[str, Ledger]:
        with self.reading() as connection:
            rows = connection.execute("SELECT name, state FROM ledgers")
            return {name: msgspec.msgpack.decode(state, type=Ledger) for name, state in rows}

    def save(self, ledgers: Mapping[str, Ledger | None], documents: Iterable[Waiting], limit: int) -> int:
        """Store or remove ledgers, and add documents. Returns the calls dropped to stay within `limit` bytes."""
        now = time.time()
        rows = [(*each, len(each.message), now) for each in documents]
        with self.writing() as connection:
            for name, ledger in ledgers.items():
                connection.execute("DELETE FROM ledgers WHERE name = ?", [name])
                if ledger:
                    connection.execute(
                        "INSERT INTO ledgers VALUES (?, ?)", (name, msgspec.msgpack.encode(ledger))
                    )
            connection.executemany(
                """INSERT INTO spool (id, last_published, calls, message, size, since) VALUES (?, ?, ?, ?, ?, ?)
                ON CONFLICT (id) DO UPDATE SET last_published = excluded.last_published,
                calls = calls + excluded.calls, message = excluded.message, size = excluded.size""",
                rows,
            )
            return self._trim(connection, limit) if rows else 0

    def _trim(self, connection: sqlite3.Connection, limit: int) -> int:
        excess, last = connection.execute("SELECT total(size) FROM spool").fetchone()[0] - limit, ""
        if excess <= 0:
            return 0
        for id, size in connection.execute("SELECT id, size FROM spool ORDER BY id").fetchall():
            if excess <= 0:
                break
            excess, last = excess - size, id
        calls = connection.execute("SELECT total(calls) FROM spool WHERE id <= ?", [last]).fetchone()[0]
        connection.execute("DELETE FROM spool WHERE id <= ?", [last])
        return int(calls)

    def oldest(self, most: int) -> list[Waiting]:
        with self.reading() as connection:
            select = "SELECT id, last_published, calls, message FROM spool ORDER BY id LIMIT ?"
            return list(map(Waiting._make, connection.execute(select, [most])))

    def remove(self, documents: Sequence[Waiting]) -> None:
        with self.writing() as connection:
            connection.executemany(
                "DELETE FROM spool WHERE id = ? AND last_published = ?", [each[:2] for each in documents]
            )

    def backlog(self) -> Backlog:
        with self.reading() as connection:
            count, size, since = connection.execute(
                "SELECT count(*), total(size), min(since) FROM spool"
            ).fetchone()
        return Backlog(count, int(size), max(time.time() - since, 0) if count else 0)
