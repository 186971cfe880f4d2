"""The queue, the source log and the index in SQLite."""

import time
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

import msgspec

from forkmeter_collector._documents import Document
from forkmeter_exporter._history.database import Database, Turn
from forkmeter_exporter._history.documents import (
    LABELS,
    STEPS,
    SUMS,
    TAG,
    Rate,
    Rated,
    pack,
    unpack_document,
    unpack_seconds,
)
from forkmeter_exporter._history.messages import FAILURES
from forkmeter_exporter._history.parts import Delivery, Group, Selection

_POLL_SECONDS = 0.25
_ROWS_AT_ONCE = 5000  # few enough that other writers wait only milliseconds


class SqliteQueue(Database):
    """Consumers take turns, a batch at a time. A message is deleted only when it is acknowledged."""

    @cached_property
    def _turn(self) -> Turn:
        return Turn(self.path, "consumer")

    def publish(self, queue: str, bodies: Sequence[bytes], delay: int = 0) -> None:
        due = time.time() + delay
        with self.writing() as connection:
            connection.executemany(
                "INSERT INTO messages (queue, due, body) VALUES (?, ?, ?)",
                [(queue, due, body) for body in bodies],
            )

    def _due(self, queues: Sequence[str], most: int) -> list[Delivery]:
        select = "SELECT queue, body, number FROM messages WHERE queue = ? AND due <= ? ORDER BY due LIMIT ?"
        with self.reading() as connection:
            # The failure log is an operator's to read, and must not hold the consumers up.
            if list(queues) != [FAILURES] and not self._turn.take():
                return []
            rows = (row for queue in queues for row in connection.execute(select, (queue, time.time(), most)))
            return list(map(Delivery._make, rows))

    def receive(self, queues: Sequence[str], most: int, wait: float) -> list[Delivery]:
        deadline = time.monotonic() + wait
        while not (deliveries := self._due(queues, most)):
            self._turn.give_up()
            if (left := deadline - time.monotonic()) <= 0:
                break
            time.sleep(min(left, _POLL_SECONDS))
        return deliveries

    def acknowledge(self, deliveries: Sequence[Delivery]) -> None:
        with self.writing() as connection:
            connection.executemany(
                "DELETE FROM messages WHERE number = ?", [(each.receipt,) for each in deliveries]
            )
        self._turn.give_up()

    def depth(self, queue: str) -> int:
        with self.reading() as connection:
            return int(
                connection.execute("SELECT count(*) FROM messages WHERE queue = ?", [queue]).fetchone()[0]
            )

    def close(self) -> None:
        self._turn.give_up()
        super().close()


def _expire(database: Database, table: str, before: int) -> None:
    delete = f"DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE start < ? LIMIT ?)"
    while True:
        with database.writing() as connection:
            if connection.execute(delete, (before, _ROWS_AT_ONCE)).rowcount < _ROWS_AT_ONCE:
                return
        time.sleep(0.1)  # SQLite's waiters poll, and would never find the lock free


class SqliteSourceLog(Database):
    def append(self, documents: Sequence[Document]) -> None:
        rows = [(each.id, each.start, each.last_published, pack(each)) for each in documents]
        with self.writing() as connection:
            connection.executemany(
                """INSERT INTO sources VALUES (?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
                SET last_published = excluded.last_published, document = excluded.document
                WHERE excluded.last_published > last_published""",
                rows,
            )

    def latest(self, ids: Sequence[str]) -> dict[str, Document]:
        with self.reading() as connection:
            return {
                id: unpack_document(data)
                for id in ids
                for (data,) in connection.execute("SELECT document FROM sources WHERE id = ?", [id])
            }

    def ids(self, since: int, until: int) -> Iterator[str]:
        # A minute at a time: a reader that stays open stops the write-ahead log from being reused.
        select = """SELECT start, id FROM sources
            WHERE start = (SELECT min(start) FROM sources WHERE start >= ? AND start < ?)"""
        while True:
            with self.reading() as connection:
                rows = connection.execute(select, (since, until)).fetchall()
            if not rows:
                return
            yield from (id for _, id in rows)
            since = rows[0][0] + 1

    def expire(self, before: int) -> None:
        _expire(self, "sources", before)


_CHANGING = ("last_published", *LABELS, *SUMS, "rate", "seconds")
_WRITE = f"""INSERT INTO documents (id, start, {", ".join(_CHANGING)}) VALUES (?, ?{", ?" * len(_CHANGING)})
    ON CONFLICT (id) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in _CHANGING)}
    WHERE excluded.last_published >= last_published"""


@lru_cache(maxsize=1024)
def _read_rate(text: str) -> Rate:
    return msgspec.json.decode(text, type=Rate)


def _where(selection: Selection) -> tuple[str, list[object]]:
    labels = [name for name in LABELS if name in selection.labels]
    return (
        "start >= ? AND start < ?" + "".join(f" AND {name} = ?" for name in labels),
        [selection.since, selection.until, *(selection.labels[name] for name in labels)],
    )


def _column(name: str) -> str:
    """Tags and fields are grouped as the whole rate, of which there are few, and taken apart in Python."""
    return name if name in LABELS else f"start / {STEPS[name]} * {STEPS[name]}" if name in STEPS else "rate"


class SqliteIndex(Database):
    def write(self, documents: Sequence[Rated]) -> dict[str, str]:
        rows = [
            (
                *(getattr(each.document, name) for name in ("id", "start", "last_published", *LABELS)),
                *each.sums(),
                msgspec.json.encode(each.rate).decode(),
                pack(each.document.seconds),
            )
            for each in documents
        ]
        with self.writing() as connection:
            connection.executemany(_WRITE, rows)
        return {}

    def sums(self, selection: Selection, by: Sequence[str]) -> Iterator[tuple[Group, Sequence[float]]]:
        where, values = _where(selection)
        columns = [_column(name) for name in by] or ["NULL"]
        select = f"""SELECT {", ".join([*columns, *(f"total({name})" for name in SUMS)])} FROM documents
            WHERE {where} GROUP BY {", ".join(columns)}"""
        with self.reading() as connection:
            for row in connection.execute(select, values):
                groups: list[Group] = [()]
                for name, column, value in zip(by, columns, row, strict=False):
                    options: Sequence[str | int | bool]
                    if column == "rate":
                        rate = _read_rate(value)
                        options = (rate.tags or [""]) if name == TAG else [rate.fields.get(name, "")]
                    else:
                        options = [bool(value) if name == "inbound" else value]
                    groups = [(*group, option) for group in groups for option in options]
                yield from ((group, row[len(columns) :]) for group in groups)

    def scan(self, selection: Selection) -> Iterator[Rated]:
        where, values = _where(selection)
        select = f"""SELECT id, last_published, start, {", ".join(LABELS)}, seconds, received, sent, rate
            FROM documents WHERE {where} ORDER BY start"""
        with self.reading() as connection:
            for id, version, start, host, app, resource, inbound, *rest in connection.execute(select, values):
                origin, code, seconds, received, sent, rate = rest
                series = (host, app, resource, bool(inbound), origin, code)
                document = Document(id, version, start, *series, unpack_seconds(seconds), received, sent)
                yield Rated(document, _read_rate(rate))

    def expire(self, before: int) -> None:
        _expire(self, "documents", before)
