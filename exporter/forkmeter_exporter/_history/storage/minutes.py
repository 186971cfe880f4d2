"""The tables of blocks, which hold the source log and the index. Each function works inside a transaction.

A document that both have is stored once. Each write adds a block and strikes the older versions out of
theirs, so a block's seconds never change. Small and partly struck blocks are *untidy*, and are merged later.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from sqlite3 import Connection
from typing import NamedTuple

from forkmeter_collector._documents import Document
from forkmeter_exporter._history.documents import LABELS, STEPS, start_of
from forkmeter_exporter._history.parts import Selection
from forkmeter_exporter._history.storage.blocks import Entries, PackedSeconds, pack, pack_seconds, unpack

BLOCK = 250  # documents, though a merged one can have nearly twice as many

_DAY = STEPS["day"]
_BLOCKS_AT_ONCE = 64
_ROWS_AT_ONCE = 500  # within the 999 parameters that SQLite had until 3.32


class Labels(NamedTuple):
    host: str
    app: str
    resource: str
    inbound: bool
    origin: str
    request_code: str


class Entry(NamedTuple):
    """A document, and which of the two parts has it."""

    document: Document
    is_logged: bool = False
    rate: str | None = None


def _suffix(id: str) -> str:
    return id.partition("-")[2]


def _marks(values: Sequence[object]) -> str:
    return ",".join("?" * len(values))


class Series(dict[int, tuple[str, Labels]]):
    """The end of each series' ids, and its labels, by its number. They are fetched as they are needed."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def _fetch(self, column: str, values: Sequence[object]) -> Iterator[int]:
        for at in range(0, len(values), _ROWS_AT_ONCE):
            some = values[at : at + _ROWS_AT_ONCE]
            select = (
                f"SELECT number, suffix, {', '.join(LABELS)} FROM series WHERE {column} IN ({_marks(some)})"
            )
            for number, suffix, host, app, resource, inbound, *rest in self._connection.execute(select, some):
                self[number] = suffix, Labels(host, app, resource, bool(inbound), *rest)
                yield number

    def learn(self, numbers: Iterable[int]) -> None:
        list(self._fetch("number", [each for each in numbers if each not in self]))

    def of(self, ids: Iterable[str]) -> set[int]:
        return set(self._fetch("suffix", list(set(map(_suffix, ids)))))

    def enrol(self, documents: Sequence[Document]) -> list[int]:
        """The numbers of one minute's documents, whose ids `of` has seen. They last as long as the minute."""
        known, numbers, day = (
            {value: number for number, value in self.items()},
            [],
            documents[0].start // _DAY,
        )
        insert = f"INSERT INTO series (last_day, suffix, {', '.join(LABELS)}) VALUES (?, ?, {_marks(LABELS)})"
        for each in documents:
            suffix, labels = key = _suffix(each.id), Labels._make(getattr(each, name) for name in LABELS)
            if key not in known:
                known[key] = self._connection.execute(insert, (day, suffix, *labels)).lastrowid or 0
            numbers.append(known[key])
        self._connection.executemany(
            "UPDATE series SET last_day = ? WHERE number = ? AND last_day < ?",
            [(day, n, day) for n in numbers],
        )
        return numbers


class Block:
    """Each value is read when it is first used."""

    def __init__(self, connection: Connection, known: Series, number: int, start: int, series: bytes) -> None:
        self._connection, self._known, self._number = connection, known, number
        self.start, self.series = start, unpack(series, list[int])

    def _read(self, column: str, table: str) -> bytes:
        select = f"SELECT {column} FROM {table} WHERE number = ?"
        return bytes(self._connection.execute(select, [self._number]).fetchone()[0])

    @cached_property
    def entries(self) -> Entries:
        return unpack(self._read("entries", "blocks"), Entries)

    @cached_property
    def _seconds(self) -> PackedSeconds:
        return PackedSeconds(self._read("data", "seconds"), self.entries)

    @cached_property
    def durations(self) -> list[bytes]:
        return self.entries.durations()

    def id(self, at: int) -> str:
        return f"{self.start}-{self._known[self.series[at]][0]}"

    def entry(self, at: int) -> Entry:
        entries, labels = self.entries, self._known[self.series[at]][1]
        document = Document(
            self.id(at),
            entries.last_published[at],
            self.start,
            *labels,
            self._seconds[at],
            entries.received[at],
            entries.sent[at],
            self.durations[at],
        )
        return Entry(document, entries.is_logged[at], entries.rate[at])

    def is_whole(self) -> bool:
        return len(self.entries.in_use()) == len(self.series)

    def save(self) -> None:
        if self.entries.in_use():
            self._connection.execute(
                "UPDATE blocks SET entries = ?, untidy_since = coalesce(?, untidy_since) WHERE number = ?",
                (pack(self.entries), None if self.is_whole() else time.time(), self._number),
            )
        else:
            self.delete()

    def mark_tidy(self) -> None:
        self._connection.execute("UPDATE blocks SET untidy_since = NULL WHERE number = ?", [self._number])

    def delete(self) -> None:
        _delete(self._connection, [(self._number,)])


def _delete(connection: Connection, numbers: Sequence[tuple[int]]) -> None:
    for table in ("blocks", "seconds"):
        connection.executemany(f"DELETE FROM {table} WHERE number = ?", numbers)


def _blocks(connection: Connection, known: Series, where: str, *values: object) -> Iterator[Block]:
    select = f"SELECT number, start, series FROM blocks WHERE {where} ORDER BY start"
    return (Block(connection, known, *row) for row in connection.execute(select, values))


def _add(connection: Connection, new: Sequence[Entry], series: Sequence[int], *, is_tidy: bool) -> None:
    documents = [each.document for each in new]
    entries = Entries.of(documents)
    entries.is_logged, entries.rate = [each.is_logged for each in new], [each.rate for each in new]
    number = connection.execute(
        "INSERT INTO blocks (start, untidy_since, series, entries) VALUES (?, ?, ?, ?)",
        (documents[0].start, None if is_tidy else time.time(), pack(series), pack(entries)),
    ).lastrowid
    connection.execute("INSERT INTO seconds VALUES (?, ?)", (number, pack_seconds(documents)))


_Place = tuple[Block, int]


def _places(connection: Connection, known: Series, start: int, ids: Iterable[str]) -> dict[str, list[_Place]]:
    """Where each of these documents of one minute is: once, or twice while the two parts differ."""
    numbers, places = known.of(ids), defaultdict(list)
    for block in _blocks(connection, known, "start = ?", start):
        if not numbers.isdisjoint(block.series):
            for at in block.entries.in_use():
                if block.series[at] in numbers:
                    places[block.id(at)].append((block, at))
    return places


def _newest(entries: Iterable[Entry]) -> list[Entry]:
    """Of each id, what the log and the index would keep if they were given these one by one."""
    logged: dict[str, Entry] = {}
    indexed: dict[str, Entry] = {}
    for each in entries:
        id, version = each.document.id, each.document.last_published
        if each.is_logged and (id not in logged or version > logged[id].document.last_published):
            logged[id] = each._replace(rate=None)
        if each.rate and (id not in indexed or version >= indexed[id].document.last_published):
            indexed[id] = each._replace(is_logged=False)
    for id in logged.keys() & indexed.keys():
        if logged[id].document == indexed[id].document:
            logged[id] = logged[id]._replace(rate=indexed.pop(id).rate)
    return [*logged.values(), *indexed.values()]


def _displace(new: Entry, places: Sequence[_Place], changed: set[Block]) -> Entry | None:
    """Strike out what it replaces. Returns it, for the parts that take it, unless it is stored already."""
    document, is_logged, rate = new
    twin = None
    for block, at in places:
        entries = block.entries
        version = entries.last_published[at]
        if is_logged and entries.is_logged[at] and (is_logged := document.last_published > version):
            entries.is_logged[at] = False
            changed.add(block)
        if rate and entries.rate[at] and (rate := rate if document.last_published >= version else None):
            entries.rate[at] = None
            changed.add(block)
        if version == document.last_published and block.entry(at).document == document:
            twin = block, at
    if not (is_logged or rate):
        return None
    if not twin:
        return Entry(document, is_logged, rate)
    block, at = twin
    block.entries.is_logged[at] |= is_logged
    block.entries.rate[at] = rate or block.entries.rate[at]
    changed.add(block)
    return None


def put(connection: Connection, entries: Iterable[Entry]) -> None:
    """The log takes a higher version than it has. The index also takes the same one, for its new rate."""
    known, ordered = Series(connection), sorted(_newest(entries), key=lambda each: each.document.start)
    for start, of_minute in groupby(ordered, lambda each: each.document.start):
        given, changed = list(of_minute), set[Block]()
        places = _places(connection, known, start, (each.document.id for each in given))
        new = [kept for each in given if (kept := _displace(each, places[each.document.id], changed))]
        for block in changed:
            block.save()
        for at in range(0, len(new), BLOCK):
            some = new[at : at + BLOCK]
            _add(
                connection,
                some,
                known.enrol([each.document for each in some]),
                is_tidy=len(some) > BLOCK // 2,
            )


def logged(connection: Connection, ids: Iterable[str]) -> Iterator[Document]:
    known = Series(connection)
    for start, of_minute in groupby(sorted(ids, key=start_of), start_of):
        places = _places(connection, known, start, wanted := list(of_minute))
        yield from (
            block.entry(at).document
            for id in wanted
            for block, at in places[id]
            if block.entries.is_logged[at]
        )


def logged_ids(connection: Connection, start: int) -> Iterator[str]:
    known = Series(connection)
    for block in _blocks(connection, known, "start = ?", start):
        known.learn(block.series)
        yield from (block.id(at) for at, is_logged in enumerate(block.entries.is_logged) if is_logged)


def _matches(labels: Labels, wanted: Mapping[str, str]) -> bool:
    return all(getattr(labels, name) == value for name, value in wanted.items())


def indexed(connection: Connection, known: Series, selection: Selection) -> Iterator[tuple[Block, list[int]]]:
    """Each block of these minutes, oldest first, with the positions of the documents that are selected."""
    seen, chosen = set[int](), set[int]()
    for block in _blocks(connection, known, "start >= ? AND start < ?", selection.since, selection.until):
        if new := set(block.series) - seen:
            known.learn(new)
            seen |= new
            chosen.update(each for each in new if _matches(known[each][1], selection.labels))
        if chosen.isdisjoint(block.series):
            yield block, []
        else:
            rates = block.entries.rate
            yield block, [at for at, series in enumerate(block.series) if series in chosen and rates[at]]


def untidy_minute(connection: Connection, since_before: float) -> int | None:
    row = connection.execute(
        "SELECT start FROM blocks WHERE untidy_since < ? LIMIT 1", [since_before]
    ).fetchone()
    return int(row[0]) if row else None


def merge(connection: Connection, start: int) -> None:
    """Make one tidy block of some of the minute's untidy ones."""
    known, taken, places = Series(connection), [], list[_Place]()
    for block in list(_blocks(connection, known, "start = ? AND untidy_since IS NOT NULL", start)):
        if len(places) < BLOCK:
            taken.append(block)
            places += [(block, at) for at in block.entries.in_use()]
    if len(taken) == 1 and taken[0].is_whole():
        taken[0].mark_tidy()
    elif taken:
        known.learn(series := [block.series[at] for block, at in places])
        entries = [block.entry(at) for block, at in places]
        for block in taken:
            block.delete()
        _add(connection, entries, series, is_tidy=True)


def has_expired(connection: Connection, before: int) -> bool:
    select = "SELECT EXISTS (SELECT * FROM blocks WHERE start < ?) OR EXISTS (SELECT * FROM series WHERE last_day < ?)"
    return bool(connection.execute(select, (before, before // _DAY)).fetchone()[0])


def expire_some(connection: Connection, before: int) -> None:
    select = "SELECT number FROM blocks WHERE start < ? LIMIT ?"
    if numbers := connection.execute(select, (before, _BLOCKS_AT_ONCE)).fetchall():
        _delete(connection, numbers)
    else:
        connection.execute(
            "DELETE FROM series WHERE number IN (SELECT number FROM series WHERE last_day < ? LIMIT ?)",
            (before // _DAY, _BLOCKS_AT_ONCE),
        )
