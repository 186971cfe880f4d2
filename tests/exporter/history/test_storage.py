"""Documents in a SQLite file: nothing is lost, and they take little room."""

import os
import random
from collections import Counter
from contextlib import closing

import msgspec
import pytest

from forkmeter_collector._documents import Seconds
from forkmeter_exporter._history.documents import HistoryError, Rate, Rated
from forkmeter_exporter._history.parts import Selection
from forkmeter_exporter._history.storage import minutes
from forkmeter_exporter._history.target import Target
from tests.support.history import EVER, NOON, ask, calls_in, compact, document, varied, write_first_format

# A fifth of the 1.95 MB a day that the first release takes.
BYTES_A_MINUTE = 1.95e6 / 5 / 1440


def store(parts, documents):
    for at in range(0, len(documents), 250):
        parts.log.append(documents[at : at + 250])
        parts.index.write([Rated(each, Rate({"team": "red"})) for each in documents[at : at + 250]])


def size(parts, file):
    parts.index.upgrade()
    parts.index.empty_log()
    return os.path.getsize(file)


def test_any_counts_come_back_as_they_were(embedded):
    chance, documents = random.Random(1), []
    for number in range(200):
        tops = [chance.choice([0, 1, 255, 256, 2**32, 2**53 - 1]) for _ in range(5)]
        columns = [[chance.choice([0, top, chance.randint(0, top)]) for _ in range(60)] for top in tops]
        each = document(str(number), start=NOON + 60 * (number % 20), version=tops[0], sent=tops[1])
        documents.append(msgspec.structs.replace(each, seconds=Seconds(*columns)))
    store(embedded, documents)

    assert embedded.log.latest([each.id for each in documents]) == {each.id: each for each in documents}
    assert [row["calls"] for row in ask(embedded.index)] == [calls_in(documents)]


@pytest.mark.parametrize("seed", range(6))
def test_any_order_of_writes_compaction_and_expiry_keeps_the_newest_versions(
    embedded, file, monkeypatch, seed
):
    """Odd seeds begin with a file of the first release. A document's labels can change with its version."""
    monkeypatch.setattr(minutes, "BLOCK", 6)
    chance, log, index = random.Random(seed), {}, {}

    def some(count):
        for _ in range(count):
            start, version = NOON + 43_200 * chance.randrange(4), chance.randrange(12)
            each = document(f"r{chance.randrange(15)}", {version: chance.choice([1, 1, 1, 2])}, start=start)
            yield msgspec.structs.replace(each, last_published=version, origin="late" * (version > 9))

    def rated(documents):
        return [Rated(each, Rate({"team": chance.choice("xy")}, [], 0.5)) for each in documents]

    if seed % 2:
        log = {each.id: each for each in some(40)}
        index = {each.document.id: each for each in rated([*list(log.values())[5:], *some(5)])}
        write_first_format(file, log.values(), index.values())
    for _ in range(60):
        calls = Counter()
        for each in index.values():
            calls[each.document.origin, each.rate.fields["team"]] += sum(each.document.seconds.calls)
        rows, scanned = ask(embedded.index, "origin", "team"), list(embedded.index.scan(Selection(*EVER)))
        assert {(row["origin"], row["team"]): row["calls"] for row in rows} == calls
        assert all(row["price"] == row["calls"] / 2 for row in rows)
        assert ({each.document.id: each for each in scanned}, len(scanned)) == (index, len(index))
        assert scanned == sorted(scanned, key=lambda each: each.document.start)
        assert sorted(embedded.log.ids(*EVER)) == sorted(log)
        assert embedded.log.latest([*log, *index]) == log

        batch, choice = list(some(chance.randrange(1, 12))), chance.random()
        if choice < 0.6:
            embedded.log.append(batch)
            for each in batch:
                if each.id not in log or each.last_published > log[each.id].last_published:
                    log[each.id] = each
        if 0.2 < choice < 0.85:
            embedded.index.write(written := rated(batch if choice < 0.7 else log.values()))
            for each in written:
                id, version = each.document.id, each.document.last_published
                if id not in index or version >= index[id].document.last_published:
                    index[id] = each
        elif 0.85 < choice < 0.93:
            compact(file)
        elif choice > 0.93:
            before = NOON + 43_200 * chance.randrange(4)
            embedded.log.expire(before)
            embedded.index.expire(before)
            log = {id: each for id, each in log.items() if each.start >= before}
            index = {id: each for id, each in index.items() if each.document.start >= before}


@pytest.mark.parametrize(("series", "count"), [(20, 60), (300, 10)])
def test_busy_series_take_under_a_fifth_of_the_first_releases_room(embedded, file, series, count):
    documents = varied(count + 1, series)
    store(embedded, documents[:series])
    before = size(embedded, file)

    store(embedded, documents[series:])

    assert size(embedded, file) - before < BYTES_A_MINUTE * series * count


def test_replaced_versions_and_small_batches_are_merged_away(embedded, file):
    documents = varied(1, 400)
    for version in range(1, 41):
        some = random.Random(version).sample(documents, 100)
        store(embedded, [msgspec.structs.replace(each, last_published=version) for each in some])
    rows = ask(embedded.index, "second", between=(NOON, NOON + 60))

    def stored():
        with embedded.index.reading() as connection:
            return connection.execute("SELECT total(length(data)) FROM seconds").fetchone()[0]

    assert stored() > 2 * 400 * BYTES_A_MINUTE
    compact(file)
    assert stored() < 400 * BYTES_A_MINUTE
    assert ask(embedded.index, "second", between=(NOON, NOON + 60)) == rows


def test_retention_gives_space_back_and_leaves_no_trace_of_a_series(embedded, file):
    empty = size(embedded, file)
    store(embedded, varied(1, 2000))
    store(embedded, kept := varied(1, 200, start=NOON + 86_400))
    full = size(embedded, file)

    embedded.index.expire(NOON + 86_400)
    assert os.path.getsize(file) + os.path.getsize(f"{file}-wal") < full / 5
    assert [row["calls"] for row in ask(embedded.index)] == [calls_in(kept)]
    embedded.index.expire(NOON + 2 * 86_400)
    assert os.path.getsize(file) == empty


def test_a_query_runs_out_of_patience_among_blocks(embedded, file):
    store(embedded, [document()])

    with (
        closing(Target(file).index(patience=1e-9)) as index,
        pytest.raises(HistoryError, match="no answer within"),
    ):
        ask(index)
