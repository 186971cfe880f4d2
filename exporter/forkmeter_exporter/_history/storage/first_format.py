"""The tables `sources` and `documents` of version 1. Each function works inside a transaction.

A document is here or in a block, never in both, so an answer is the sum of the two.
"""

from collections.abc import Iterable, Iterator, Sequence
from sqlite3 import Connection

from forkmeter_collector._documents import Document
from forkmeter_exporter._history.documents import LABELS, STEPS, SUMS, unpack_document, unpack_seconds
from forkmeter_exporter._history.parts import Selection
from forkmeter_exporter._history.storage.minutes import Entry

TABLES = ("documents", "sources")

_ROWS_AT_ONCE = 100


def _where(selection: Selection) -> tuple[str, list[object]]:
    labels = [name for name in LABELS if name in selection.labels]
    return (
        "start >= ? AND start < ?" + "".join(f" AND {name} = ?" for name in labels),
        [selection.since, selection.until, *(selection.labels[name] for name in labels)],
    )


def _indexed(connection: Connection, where: str, values: Sequence[object]) -> Iterator[Entry]:
    select = f"""SELECT id, last_published, start, {", ".join(LABELS)}, seconds, received, sent, rate
        FROM documents WHERE {where} ORDER BY start"""
    for id, version, start, host, app, resource, inbound, *rest in connection.execute(select, values):
        origin, code, seconds, received, sent, rate = rest
        series = (host, app, resource, bool(inbound), origin, code)
        yield Entry(Document(id, version, start, *series, unpack_seconds(seconds), received, sent), rate=rate)


def indexed(connection: Connection, selection: Selection) -> Iterator[Entry]:
    return _indexed(connection, *_where(selection))


def sums(
    connection: Connection, selection: Selection, by: Sequence[str]
) -> Iterator[tuple[Sequence[str | int], Sequence[float]]]:
    """Grouped by labels, steps of time and `rate`."""
    where, values = _where(selection)
    columns = [f"start / {STEPS[name]} * {STEPS[name]}" if name in STEPS else name for name in by] or ["NULL"]
    select = f"""SELECT {", ".join([*columns, *(f"total({name})" for name in SUMS)])} FROM documents
        WHERE {where} GROUP BY {", ".join(columns)}"""
    return ((row[: len(by)], row[len(columns) :]) for row in connection.execute(select, values))


def logged(connection: Connection, ids: Iterable[str]) -> Iterator[Document]:
    for id in ids:
        for (data,) in connection.execute("SELECT document FROM sources WHERE id = ?", [id]):
            yield unpack_document(data)


def logged_ids(connection: Connection, start: int) -> list[str]:
    return [id for (id,) in connection.execute("SELECT id FROM sources WHERE start = ?", [start])]


def oldest_ids(connection: Connection, most: int) -> list[str]:
    for table in TABLES:
        if rows := connection.execute(f"SELECT id FROM {table} ORDER BY start LIMIT ?", [most]).fetchall():
            return [id for (id,) in rows]
    return []


def take(connection: Connection, ids: Sequence[str]) -> list[Entry]:
    """Remove them from both tables, for the caller to put into blocks."""
    entries = [Entry(each, is_logged=True) for each in logged(connection, ids)]
    entries += [each for id in ids for each in _indexed(connection, "id = ?", [id])]
    for table in TABLES:
        connection.executemany(f"DELETE FROM {table} WHERE id = ?", [(id,) for id in ids])
    return entries


def has_expired(connection: Connection, before: int) -> bool:
    return any(
        connection.execute(f"SELECT 1 FROM {each} WHERE start < ?", [before]).fetchone() for each in TABLES
    )


def expire_some(connection: Connection, before: int) -> None:
    for table in TABLES:
        delete = f"DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE start < ? LIMIT ?)"
        connection.execute(delete, (before, _ROWS_AT_ONCE))
