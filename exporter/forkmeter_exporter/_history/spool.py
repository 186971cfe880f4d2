"""Where documents wait for the queue, and where the ledgers that gave them are kept."""

import sqlite3
import time
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from forkmeter_collector._ledger import Ledger, Step
from forkmeter_exporter._history import batches
from forkmeter_exporter._history.batches import Waiting
from forkmeter_exporter._history.database import Database
from forkmeter_exporter._history.room import Need
from forkmeter_exporter._history.storage.blocks import unpack

# A journal starts again when its steps are this many times as large as its whole ledger, or this many.
_GROWTH = 4
_MOST_STEPS = 1800

_OLDEST = "FROM batches ORDER BY start, number"


class Backlog(NamedTuple):
    documents: int
    bytes: int
    seconds: float


def name_of(app: str, identity: int) -> str:
    return f"{app}/{identity:x}"


def _short_journals(connection: sqlite3.Connection) -> set[str]:
    steps, room = Counter[str](), Counter[str]()
    # Not GROUP BY, which would copy all the data to a temporary file to sort it.
    for name, is_whole, size in connection.execute("SELECT name, is_whole, length(data) FROM journal"):
        steps[name] += 1
        room[name] += _GROWTH * size if is_whole else -size
    return {name for name in steps if steps[name] < _MOST_STEPS and room[name] > 0}


def _write_ledgers(connection: sqlite3.Connection, ledgers: Mapping[str, Ledger | None], whole: bool) -> None:
    """Add each ledger's steps to its journal, or start the journal again from the whole ledger."""
    short = set() if whole else _short_journals(connection)
    anew = {name for name, ledger in ledgers.items() if not (ledger and name in short)}
    rows = connection.execute("SELECT number, name FROM journal").fetchall() if anew else []
    connection.executemany(
        "DELETE FROM journal WHERE number = ?", [row[:1] for row in rows if row[1] in anew]
    )
    for name, ledger in ledgers.items():
        if ledger:
            steps = ledger.take_steps()
            data = zlib.compress(msgspec.msgpack.encode(ledger if name in anew else steps), 1)
            connection.execute("INSERT INTO journal VALUES (NULL, ?, ?, ?)", (name, name in anew, data))


class Spool(Database):
    """It has each document once: a newer version takes the place of one that is still waiting.

    A ledger is kept as a journal: the whole ledger as it once was, and then the steps that it has taken since.
    """

    def ledgers(self) -> dict[str, Ledger]:
        self.upgrade()
        ledgers = {}
        with self.reading() as connection:
            for name, is_whole, data in connection.execute(
                "SELECT name, is_whole, data FROM journal ORDER BY number"
            ):
                if is_whole:
                    ledgers[name] = unpack(data, Ledger)
                else:
                    ledgers[name].repeat(unpack(data, list[Step]))
        return ledgers

    def unsaved_calls(self) -> int:
        """Those that the ledgers had booked at the last save, but whose documents were still in memory."""
        with self.reading() as connection:
            return int(connection.execute("SELECT calls FROM unsaved").fetchone()[0])

    def save(
        self,
        ledgers: Mapping[str, Ledger | None],
        documents: Sequence[Waiting],
        limit: int,
        *,
        whole: bool,
        unsaved_calls: int,
    ) -> int:
        """Store or remove ledgers, and add documents. Returns the calls dropped to stay within `limit` bytes.

        `whole` is for ledgers that have taken steps which were never stored.
        """
        with self.writing(Need.ENTRY, sum(len(each.message) for each in documents) // 2) as connection:
            _write_ledgers(connection, ledgers, whole)
            connection.execute("UPDATE unsaved SET calls = ? WHERE calls != ?", [unsaved_calls] * 2)
            batches.merge(connection, documents, time.time())
            return self._trim(connection, limit) if documents else 0

    def _trim(self, connection: sqlite3.Connection, limit: int) -> int:
        excess, lost = connection.execute("SELECT total(size) FROM batches").fetchone()[0] - limit, 0
        while excess > 0:
            number, size, calls = connection.execute(f"SELECT number, size, calls {_OLDEST}").fetchone()
            connection.execute("DELETE FROM batches WHERE number = ?", [number])
            excess, lost = excess - size, lost + calls
        return lost

    def oldest(self, enough: int) -> dict[int, list[Waiting]]:
        """Whole batches by their numbers, until there are that many documents."""
        found = {}
        with self.reading() as connection:
            for number, data in connection.execute(f"SELECT number, data {_OLDEST}"):
                found[number] = batches.read(data)
                if (enough := enough - len(found[number])) <= 0:
                    break
        return found

    def remove(self, numbers: Iterable[int]) -> None:
        """A batch that has meanwhile taken newer versions has another number, and so stays."""
        with self.writing(Need.NOTHING) as connection:
            connection.executemany("DELETE FROM batches WHERE number = ?", [(each,) for each in numbers])

    def backlog(self) -> Backlog:
        self.upgrade()
        with self.reading() as connection:
            count, size, since = connection.execute(
                "SELECT total(count), total(size), min(since) FROM batches"
            ).fetchone()
        return Backlog(int(count), int(size), max(time.time() - since, 0) if count else 0)
