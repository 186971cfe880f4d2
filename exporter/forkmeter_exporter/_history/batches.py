"""The spool's table. A row is a batch of one minute's documents, which pack far better together than apart."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from sqlite3 import Connection
from typing import NamedTuple

import msgspec

from forkmeter_exporter._history.documents import start_of

_BATCH = 250


class Waiting(NamedTuple):
    id: str
    last_published: int
    calls: int  # those that no earlier version took to the queue
    message: bytes


def read(data: bytes) -> list[Waiting]:
    return msgspec.msgpack.decode(zlib.decompress(data), type=list[Waiting])


def _by_minute(documents: Iterable[Waiting]) -> Iterator[tuple[int, Iterator[Waiting]]]:
    return groupby(documents, lambda each: start_of(each.id))


def append(connection: Connection, documents: Iterable[Waiting], since: float) -> None:
    """They are in order of id, and none of them is in the spool."""
    for start, of_minute in _by_minute(documents):
        while batch := list(islice(of_minute, _BATCH)):
            calls, size = sum(each.calls for each in batch), sum(len(each.message) for each in batch)
            data = zlib.compress(msgspec.msgpack.encode(batch), 1)
            connection.execute(
                "INSERT INTO batches VALUES (NULL, ?, ?, ?, ?, ?, ?)",
                (start, since, len(batch), calls, size, data),
            )


def merge(connection: Connection, documents: Sequence[Waiting], now: float) -> None:
    """Add them, each in the place of any version of it that is still waiting."""
    for start, of_minute in _by_minute(sorted(documents)):
        rows = connection.execute("SELECT since, data FROM batches WHERE start = ?", [start]).fetchall()
        connection.execute("DELETE FROM batches WHERE start = ?", [start])
        merged = {each.id: each for _, data in rows for each in read(data)}
        for each in of_minute:
            merged[each.id] = (
                each._replace(calls=each.calls + merged[each.id].calls) if each.id in merged else each
            )
        append(connection, sorted(merged.values()), min([now, *(since for since, _ in rows)]))
