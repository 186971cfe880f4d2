"""History's percentiles, against the true ones."""

import csv
import io
import json
import random
from collections import defaultdict
from contextlib import closing, contextmanager

import msgspec
import pytest

import forkmeter
from forkmeter_collector import _durations
from forkmeter_collector._documents import Seconds
from forkmeter_collector._reader import take_snapshot
from forkmeter_exporter._history import messages, times
from forkmeter_exporter._history.documents import Rate, Rated
from forkmeter_exporter._history.parts import Selection
from forkmeter_exporter._history.target import Target
from tests.exporter.history.test_source import Recorder
from tests.support import first_release
from tests.support.calls import call
from tests.support.history import EVER, NOON, ask, compact, document, history, total, write_first_format
from tests.support.percentiles import assert_percentiles, last, packed, some_durations
from tests.support.processes import eventually
from tests.support.servers import BIN, cli

NONE = {"p50_ms": None, "p95_ms": None, "p99_ms": None, "percentile_calls": 0}


def timed(durations, *, known=True, **labels):
    """A document whose calls are dealt out over its seconds."""
    each = document(calls={second: len(durations[second::60]) for second in range(60)}, **labels)
    each.seconds.microseconds = [round(sum(durations[second::60]) * 1e6) for second in range(60)]
    return msgspec.structs.replace(each, durations=packed(durations) if known else b"")


@contextmanager
def first_release_process():
    process = first_release.Process()
    try:
        yield process
    finally:
        process.kill()


def percentiles_in(row):
    return {name: row[name] for name in NONE}


def of_documents(documents):
    return _durations.percentiles(
        _durations.unpack(_durations.add(each.durations for each in documents))
    )._asdict()


def test_any_grouping_of_any_minutes_and_hosts_has_its_true_percentiles(parts):
    chance, made = random.Random(1), []
    for start in (NOON, NOON + 60, NOON + 120, NOON + 86_400):
        for host, resource in ((host, resource) for host in ("web1", "web2") for resource in "abc"):
            durations, team = some_durations(chance, chance.choice([1, 30, 500])), chance.choice("xy")
            rated = Rated(timed(durations, start=start, host=host, resource=resource), Rate({"team": team}))
            labels = {"host": host, "resource": resource, "team": team, "minute": times.show(start)}
            made.append((rated, labels, durations))
    documents = {rated.document.id: rated.document for rated, _, _ in made}
    parts.log.append(list(documents.values()))
    assert parts.index.write([rated for rated, _, _ in made]) == {}
    eventually(
        lambda: {each.document.id: each.document for each in parts.index.scan(Selection(*EVER))}, documents
    )
    assert parts.log.latest(list(documents)) == documents

    for by in ([], ["host"], ["resource", "team"], ["minute"], ["minute", "host", "resource"]):
        for since, until in (EVER, (NOON + 60, NOON + 180)):
            expected = defaultdict(list)
            for rated, labels, durations in made:
                if since <= rated.document.start < until:
                    expected[tuple(labels[name] for name in by)] += durations
            rows = ask(parts.index, *by, between=(since, until))
            assert len(rows) == len(expected)
            for row in rows:
                assert_percentiles(row, expected[tuple(row[name] for name in by)])


def test_calls_with_no_durations_are_left_out_and_never_hide_a_spike(parts):
    usual, old = [0.01] * 600, {"known": False}
    minutes = [timed([0.5] * 100, **old), timed(usual, start=NOON + 86_400)]
    minutes += [
        timed([0.02] * 60, start=NOON + 86_460, **old),
        timed([0.001] * 900, start=NOON + 86_520, **old),
    ]
    parts.index.write([Rated(each, Rate()) for each in minutes])
    eventually(lambda: len(ask(parts.index, "minute")), 4)

    def between(since, until):
        (row,) = ask(parts.index, between=(NOON + since, NOON + until))
        return row

    assert_percentiles(between(86_400, 86_520), usual)
    assert between(86_400, 86_520)["calls"] == 660
    for span in (
        (0, 60),
        (0, 86_460),
        (86_400, 86_580),
    ):  # they have all the calls, most of the time, most calls
        assert percentiles_in(between(*span)) == NONE


def test_part_of_a_minute_counts_only_if_it_has_all_the_minutes_calls(embedded):
    first, second, unfinished = [0.02] * 60, [0.01] * 600, [0.3] * 20
    minutes = [timed(each, start=NOON + 60 * at) for at, each in enumerate((first, second, unfinished))]
    embedded.index.write([Rated(each, Rate()) for each in minutes])

    assert_percentiles(*ask(embedded.index, between=(NOON + 30, NOON + 140)), second + unfinished)
    assert_percentiles(*ask(embedded.index, between=(NOON + 120, NOON + 140)), unfinished)
    rows = ask(embedded.index, between=(NOON + 61, NOON + 119))
    rows += ask(embedded.index, "second", between=(NOON, NOON + 180))
    assert [percentiles_in(row) for row in rows] == [NONE] * 141


def test_the_first_releases_documents_give_none_before_and_after_conversion(file):
    write_first_format(file, indexed=[Rated(document(), Rate())])
    for _ in range(2):
        result = cli("history", "query", "--history", file, "--since=10d", "--json")
        assert [percentiles_in(row) for row in json.loads(result.stdout)] == [NONE]
        assert "no percentiles" in result.stderr
        compact(file)


def test_the_columns_come_last_and_yield_to_a_field_of_their_name(embedded, file):
    embedded.index.write([Rated(timed([0.1]), Rate({"p50_ms": "gold"})), Rated(document("old"), Rate())])

    def lines(by):
        return list(
            csv.reader(io.StringIO(history("query", file, "--since=10d", "--format=csv", f"--by={by}")))
        )

    assert [line[7:] for line in lines("resource")] == [
        ["price", *NONE],
        ["0", *["98.5"] * 3, "1"],
        ["0", "", "", "", "0"],
    ]
    assert [(line[0], *line[8:]) for line in lines("p50_ms")][::2] == [
        tuple(NONE),
        ("gold", "98.5", "98.5", "1"),
    ]


def test_a_query_needs_no_c_core(embedded, file):
    durations = some_durations(random.Random(1), 200)
    embedded.index.write([Rated(timed(durations[at::2], host=str(at)), Rate()) for at in range(2)])

    result = cli(
        "history", "query", "--history", file, "--since=10d", "--json", env={"FORKMETER_ENABLED": "0"}
    )
    assert_percentiles(*json.loads(result.stdout), durations)


def test_the_largest_document_fits_a_message_and_malformed_durations_are_refused():
    most, names = 2**53 - 1, dict.fromkeys(("resource", "host", "app", "origin", "request_code"), "\0" * 256)
    largest = document(**names)
    largest.seconds = Seconds(*[[most] * 60] * 5)
    largest.durations = _durations.pack(dict.fromkeys(range(_durations.BUCKETS), most))
    assert messages.read(messages.SOURCES, messages.source(largest)).document == largest

    largest.durations += b"\2"
    with pytest.raises(messages.MalformedError, match="durations"):
        messages.read(messages.SOURCES, messages.source(largest))


def test_the_first_release_reads_these_messages_and_its_own_have_no_durations():
    sent = timed([0.1, 0.2])
    with first_release_process() as old:
        answer = old.run(
            """
            from forkmeter_exporter._history import messages
            messages.source(messages.read(messages.SOURCES, body).document)
            """,
            body=messages.source(sent),
        )

    assert messages.read(messages.SOURCES, answer).document == msgspec.structs.replace(sent, durations=b"")


@pytest.mark.fleet
def test_an_index_that_the_first_release_made_takes_durations(fleet, tmp_path):
    target, durations = str(fleet.new_target(tmp_path / "fleet.toml")), some_durations(random.Random(1), 99)
    with first_release_process() as old:
        old.run(
            """
            from forkmeter_exporter._history import documents, messages, target
            read = (messages.read(messages.SOURCES, body).document for body in bodies)
            target.Target(path).index().write([documents.Rated(each, documents.Rate()) for each in read])
            """,
            path=target,
            bodies=[messages.source(document("old", start=start)) for start in (NOON - 86_400, NOON)],
        )
    with closing(Target(target).index()) as index:
        assert index.write([Rated(timed(durations), Rate())]) == {}
        eventually(lambda: total(target), 101)
        new, old = ask(index, "resource")

    assert_percentiles(new, durations)
    assert percentiles_in(old) == NONE


def to_next_minute(app):
    app.advance(ms=60_000 - int(app.now_ms) % 60_000)


@pytest.mark.parametrize("seed", range(5))
def test_each_duration_is_booked_once_through_restarts(app, file, seed):
    chance, recorder, made = random.Random(seed), Recorder(app, file), defaultdict(list)
    recorder.source.step(publish=True)
    for _ in range(40):
        until = app.now_ms + 1000 * chance.choice([0.3, 2, 2, 30, 50])
        while app.now_ms < until:
            resource, count = chance.choice("abc"), chance.choice([1, 1, 1, seed])
            with forkmeter.context(chance.choice("xy")):
                last(seconds := 10 ** chance.uniform(-5, 0.3), resource, count=count or 1)
            made[resource] += [seconds] * (count or 1)
        if chance.random() < 0.5:
            recorder = recorder.restarted()
        recorder.source.step(publish=chance.random() < 0.3)
    app.advance(seconds=1)

    with closing(recorder.source):
        documents = recorder.documents()
    for each in documents:
        assert sum(_durations.unpack(each.durations).values()) == sum(each.seconds.calls)
    for resource, durations in made.items():
        assert_percentiles(of_documents(each for each in documents if each.resource == resource), durations)


@pytest.mark.parametrize("read_after_ms", [0, 1000, 30_000])
def test_a_reading_that_spans_two_minutes_leaves_slow_calls_in_theirs(app, file, read_after_ms):
    slow, quick = [1.0] * 5 + [0.01] * 95, [0.01] * 50
    last(0.01)
    to_next_minute(app)
    app.advance(seconds=50)
    recorder, start = Recorder(app, file), int(app.now_ms) // 60_000 * 60
    with closing(recorder.source):
        recorder.source.step(publish=True)
        for minute in (slow, quick):
            for seconds in minute:
                last(seconds)
            if minute is slow:
                to_next_minute(app)
        app.advance(ms=read_after_ms)
        recorder.source.step(publish=True)
        app.advance(seconds=1)
        documents = {each.start: each for each in recorder.documents()}

    assert_percentiles(of_documents([documents[start]]), slow)
    assert_percentiles(of_documents([documents[start + 60]]), quick)


@pytest.mark.parametrize("was_recording", [False, True])
def test_the_durations_of_missed_calls_are_in_no_minute(app, file, was_recording):
    recorder = Recorder(app, file)
    last(0.01, "other")
    if was_recording:
        recorder.source.step(publish=True)
    for seconds in [10] * 30 + [0.5] * 140:
        last(seconds)
    recorder.source.step(publish=True)
    recorder = recorder.restarted()
    with closing(recorder.source):
        for _ in range(20):
            last(0.01)
        app.advance(seconds=1)
        documents = [each for each in recorder.documents() if each.resource == "a"]

    assert_percentiles(of_documents(documents), [0.01] * 20)


def test_a_collector_that_is_killed_books_each_duration_once(live_app, servers, target):
    def start():
        return servers.collector("--app", live_app.name, "--history", target, "--history-interval=1")

    if target.endswith(".toml"):
        servers.start(BIN / "forkmeter", "history", "consume", "--history", target)
    for round in (1, 2):
        call("a", 50)
        collector = start()
        call("a", 50)
        eventually(lambda: total(target), 100 * round)
        collector.kill()

    with closing(Target(target).index()) as index:
        booked = _durations.add(each.document.durations for each in index.scan(Selection(*EVER)))
    (series,) = take_snapshot(live_app.name).series
    assert booked == _durations.of_series(series)
