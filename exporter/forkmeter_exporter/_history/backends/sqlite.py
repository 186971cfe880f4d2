"""The queue, the source log and the index in SQLite."""

import heapq
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import chain, islice, product
from sqlite3 import Connection
from typing import Any

import msgspec

from forkmeter_collector import _durations
from forkmeter_collector._documents import Document
from forkmeter_exporter._history.database import Database, Turn, tables
from forkmeter_exporter._history.documents import LABELS, STEPS, TAG, Rate, Rated
from forkmeter_exporter._history.messages import FAILURES
from forkmeter_exporter._history.parts import Delivery, Group, Selection, Sum
from forkmeter_exporter._history.room import Need
from forkmeter_exporter._history.storage import compaction, first_format, minutes
from forkmeter_exporter._history.storage.blocks import unpack
from forkmeter_exporter._history.storage.minutes import Entry

_POLL_SECONDS = 0.25
_MESSAGES_IN_A_ROW = 250
_MOST_UNSUMMED = 50_000


def _pack_bodies(bodies: Sequence[bytes | None]) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(bodies), 1)


def _bodies(body: bytes, count: int | None) -> list[bytes | None]:
    """None stands for one that has been acknowledged, so that the others keep their receipts."""
    return [body] if count is None else unpack(body, list[bytes | None])


def _queue_table(connection: Connection) -> str:
    return "queue" if "queue" in tables(connection) else "(SELECT *, NULL AS count FROM messages)"


class SqliteQueue(Database):
    """Consumers take turns, a batch at a time. A message is deleted only when it is acknowledged."""

    @cached_property
    def _turn(self) -> Turn:
        return Turn(self.path, "consumer")

    def publish(self, queue: str, bodies: Sequence[bytes], delay: int = 0) -> None:
        due = time.time() + delay
        batches = (bodies[at : at + _MESSAGES_IN_A_ROW] for at in range(0, len(bodies), _MESSAGES_IN_A_ROW))
        rows = [(queue, due, _pack_bodies(batch), len(batch)) for batch in batches]
        with self.writing() as connection:
            connection.executemany("INSERT INTO queue (queue, due, body, count) VALUES (?, ?, ?, ?)", rows)

    def _waiting(self, connection: Connection, queue: str) -> Iterator[Delivery]:
        select = f"SELECT number, body, count FROM {_queue_table(connection)} WHERE queue = ? AND due <= ? ORDER BY due"
        for number, packed, count in connection.execute(select, (queue, time.time())):
            for receipt, body in enumerate(_bodies(packed, count), number * _MESSAGES_IN_A_ROW):
                if body is not None:
                    yield Delivery(queue, body, receipt)

    def _due(self, queues: Sequence[str], most: int) -> list[Delivery]:
        with self.connected():
            # The failure log is an operator's to read, and must not hold the consumers up.
            if list(queues) != [FAILURES] and not self._turn.take():
                return []
        with self.reading() as connection:
            return [each for queue in queues for each in islice(self._waiting(connection, queue), most)]

    def receive(self, queues: Sequence[str], most: int, wait: float) -> list[Delivery]:
        deadline = time.monotonic() + wait
        while not (deliveries := self._due(queues, most)):
            self._turn.close()
            if (left := deadline - time.monotonic()) <= 0:
                break
            time.sleep(min(left, _POLL_SECONDS))
        return deliveries

    def acknowledge(self, deliveries: Sequence[Delivery]) -> None:
        done = defaultdict[int, set[int]](set)
        for each in deliveries:
            done[each.receipt // _MESSAGES_IN_A_ROW].add(each.receipt % _MESSAGES_IN_A_ROW)
        with self.writing(Need.NOTHING) as connection:
            for number, positions in done.items():
                row = connection.execute(
                    "SELECT body, count FROM queue WHERE number = ?", [number]
                ).fetchone()
                left = [
                    None if at in positions else body for at, body in enumerate(_bodies(*row) if row else ())
                ]
                if count := len(left) - left.count(None):
                    update = "UPDATE queue SET body = ?, count = ? WHERE number = ?"
                    connection.execute(update, (_pack_bodies(left), count, number))
                else:
                    connection.execute("DELETE FROM queue WHERE number = ?", [number])
        self._turn.close()

    def depth(self, queue: str) -> int:
        with self.reading() as connection:
            select = f"SELECT total(coalesce(count, 1)) FROM {_queue_table(connection)} WHERE queue = ?"
            return int(connection.execute(select, [queue]).fetchone()[0])

    def close(self) -> None:
        self._turn.close()
        super().close()


class _Store(Database):
    """A source log and an index in one file share their blocks, and so expire together."""

    def _put(self, entries: Sequence[Entry]) -> None:
        with self.writing() as connection:
            if "documents" in tables(connection):
                entries = [*first_format.take(connection, [each.document.id for each in entries]), *entries]
            minutes.put(connection, entries)

    def expire(self, before: int) -> None:
        compaction.expire(self, before)


class SqliteSourceLog(_Store):
    def append(self, documents: Sequence[Document]) -> None:
        self._put([Entry(each, is_logged=True) for each in documents])

    def latest(self, ids: Sequence[str]) -> dict[str, Document]:
        with self.reading() as connection:
            present = tables(connection)
            old = first_format.logged(connection, ids) if "sources" in present else ()
            new = minutes.logged(connection, ids) if "blocks" in present else ()
            return {each.id: each for each in chain(old, new)}

    def ids(self, since: int, until: int) -> Iterator[str]:
        # A minute at a time: a reader that stays open stops the write-ahead log from being reused.
        while True:
            with self.reading() as connection:
                present = tables(connection) & {"sources", "blocks"}
                select = "SELECT min(start) FROM {} WHERE start >= ?"
                starts = [connection.execute(select.format(each), [since]).fetchone()[0] for each in present]
                if (start := min((each for each in starts if each is not None), default=until)) >= until:
                    return
                ids = first_format.logged_ids(connection, start) if "sources" in present else []
                ids += minutes.logged_ids(connection, start) if "blocks" in present else ()
            yield from ids
            since = start + 1


@lru_cache(maxsize=1024)
def _read_rate(text: str) -> Rate:
    return msgspec.json.decode(text, type=Rate)


def _options(name: str, value: str | int) -> Sequence[str | int | bool]:
    """Tags and fields are grouped as the whole rate, of which there are few, and taken apart here."""
    if name in LABELS or name in STEPS:
        return [bool(value) if name == "inbound" else value]
    rate = _read_rate(value)
    return (rate.tags or [""]) if name == TAG else [rate.fields.get(name, "")]


_Sums = tuple[Sequence[str | int], Sequence[float], bytes]


class SqliteIndex(_Store):
    def write(self, documents: Sequence[Rated]) -> dict[str, str]:
        self._put([Entry(each.document, rate=msgspec.json.encode(each.rate).decode()) for each in documents])
        return {}

    def _sum_blocks(self, connection: Connection, selection: Selection, by: Sequence[str]) -> Iterator[_Sums]:
        """As `first_format.sums`, but with durations, and a group can come more than once."""
        labels = [name for name in by if name in LABELS]
        step = min((STEPS[name] for name in by if name in STEPS), default=None)
        known, keys = minutes.Series(connection), dict[int, Group]()
        unsummed, count, start = defaultdict[tuple[Group, str | None], list[tuple[Any, ...]]](list), 0, 0

        def add_up() -> Iterator[_Sums]:
            times = {name: start - start % seconds for name, seconds in STEPS.items()}
            for (key, rate), rows in unsummed.items():
                values = dict(zip(labels, key, strict=True), rate=rate or "", **times)
                *columns, durations = zip(*rows, strict=True)
                _, _, calls, _, _, received, sent = sums = list(map(sum, columns))
                price = _read_rate(rate).price(calls, received + sent)
                yield [values[name] for name in by], [*sums, price], _durations.add(durations)
            unsummed.clear()

        for block, positions in minutes.indexed(connection, known, selection):
            self.mind_patience()
            if not positions:
                continue
            if count > _MOST_UNSUMMED or (step and block.start // step != start // step):
                yield from add_up()
                count = 0
            start, count, entries, series = block.start, count + len(positions), block.entries, block.series
            for number in set(series).difference(keys):
                keys[number] = tuple(getattr(known[number][1], name) for name in labels)
            rows, rates = (
                list(zip(*entries.counts, entries.received, entries.sent, block.durations, strict=True)),
                entries.rate,
            )
            for at in positions:
                unsummed[keys[series[at]], rates[at]].append(rows[at])
        yield from add_up()

    def sums(self, selection: Selection, by: Sequence[str]) -> Iterator[Sum]:
        columns = [name if name in LABELS or name in STEPS else "rate" for name in by]
        with self.reading() as connection:
            present = tables(connection)
            old = first_format.sums(connection, selection, columns) if "documents" in present else ()
            new = self._sum_blocks(connection, selection, columns) if "blocks" in present else ()
            for values, sums, durations in chain(((*each, b"") for each in old), new):
                yield from (Sum(group, sums, durations) for group in product(*map(_options, by, values)))

    def _scan_blocks(self, connection: Connection, selection: Selection) -> Iterator[Entry]:
        for block, positions in minutes.indexed(connection, minutes.Series(connection), selection):
            self.mind_patience()
            yield from map(block.entry, positions)

    def scan(self, selection: Selection) -> Iterator[Rated]:
        with self.reading() as connection:
            present = tables(connection)
            old: Iterable[Entry] = (
                first_format.indexed(connection, selection) if "documents" in present else ()
            )
            new = self._scan_blocks(connection, selection) if "blocks" in present else ()
            for each in heapq.merge(old, new, key=lambda each: each.document.start):
                yield Rated(each.document, _read_rate(each.rate))
