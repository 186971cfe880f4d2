"""Questions put to history: by the command, over HTTP, and by Sentinel's /metric."""

import csv
import io
import random
import sqlite3
import time
from collections import Counter
from contextlib import closing

import pytest
from werkzeug.test import Client

from forkmeter_collector._apps import Apps
from forkmeter_exporter._history import query, times
from forkmeter_exporter._history.documents import Rate, Rated
from forkmeter_exporter._history.service import Pipeline
from forkmeter_exporter._history.target import Target
from forkmeter_exporter._http.access import Access
from forkmeter_exporter._http.web import Web
from tests.support.calls import call
from tests.support.history import NOON, ask, document, history
from tests.support.metrics import client
from tests.support.processes import eventually
from tests.support.servers import cli

PERCENTILES = ("p50_ms", "p95_ms", "p99_ms", "percentile_calls")


def test_any_range_has_exactly_its_seconds_and_adjacent_ranges_add_up(embedded):
    chance, calls = random.Random(1), Counter()
    for start in range(NOON, NOON + 300, 60):
        counts = {second: chance.randrange(5) for second in range(60)}
        calls.update({start + second: count for second, count in counts.items()})
        embedded.index.write([Rated(document("a", counts, start=start, sent=1009), Rate(price_per_call=0.5))])

    def between(since, until, figure):
        return sum(row[figure] for row in ask(embedded.index, between=(since, until)))

    for _ in range(100):
        since, until = sorted(chance.sample(range(NOON - 5, NOON + 305), 2))
        expected = [calls[second] for second in range(since, until) if calls[second]]
        assert between(since, until, "calls") == 2 * between(since, until, "price") == sum(expected)
        assert [row["calls"] for row in ask(embedded.index, "second", between=(since, until))] == expected
        ranges = [(NOON - 60, since), (since, until), (until, NOON + 360)]
        assert sum(between(*each, "sent") for each in ranges) == 5 * 1009


@pytest.fixture
def berlin(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("now", "2026-12-01T01:00:00+01:00"),
        (" 1h30m ", "2026-11-30T23:30:00+01:00"),
        ("00:12:07", "2026-12-01T00:12:07+01:00"),
        ("03:12", "2026-11-30T03:12:00+01:00"),
        ("2026-07-01", "2026-07-01T00:00:00+02:00"),
        ("2026-07-01 03:12:07Z", "2026-07-01T05:12:07+02:00"),
        ("1796083260", "2026-12-01T01:01:00+01:00"),
    ],
)
def test_times_are_read_as_operators_type_them(berlin, text, expected):
    assert times.show(times.moment(text, now=1796083200)) == expected


def test_the_command_answers_who_used_how_much_at_what_price(embedded, file):
    rate = Rate({"team": "red"}, [], 0.00001, 0.09)
    embedded.index.write([Rated(document(name, {5: 3}, origin="app", sent=10**9), rate) for name in "ab"])

    table = history("query", file, "--since=10d", "--by=origin,team")
    assert [line.split() for line in table.splitlines()] == [
        [
            "origin",
            "team",
            "calls",
            "errors",
            "blocked",
            "average_ms",
            "received",
            "sent",
            "price",
            *PERCENTILES,
        ],
        ["app", "red", "6", "0", "0", "1", "0", "2000000000", "0.18006", "-", "-", "-", "0"],
    ]
    (row,) = history("query", file, f"--since={NOON}", "--until=3h", "--resource=b", "--by=hour", "--json")
    assert (row["hour"], row["calls"]) == (times.show(NOON), 3)


def test_names_stay_text_in_a_terminal_and_a_spreadsheet(embedded, file):
    names = ["=1+1", " @sum", "-2", 'a,"b"', "\x1b[2J\n", "\t=x"]
    embedded.index.write([Rated(document(name), Rate()) for name in names])

    rows = csv.DictReader(io.StringIO(history("query", file, "--since=10d", "--format=csv")))
    assert {row["resource"] for row in rows} == {"'=1+1", "' @sum", "'-2", 'a,"b"', r"\x1b[2J\n", r"\t=x"}
    assert "\x1b" not in history("query", file, "--since=10d")
    assert {row["resource"] for row in history("query", file, "--since=10d", "--json")} == set(names)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--since=yesterday"], "is not a time such as"),
        (["--since=1m", "--until=2m"], "must be before"),
        (["--since=2d", "--by=second"], "at most a day"),
        (["--since=1m", "--by=a'b"], "cannot group by"),
        (["--since=1m", "--history=absent.db"], "does not exist"),
        (["--since=1m", "--history=notes.txt"], "not a database"),
        (["--since=1m", "--history=theirs.db"], "not a forkmeter history"),
        (["--since=1m", "--history=later.db"], "has version 99"),
        (["--since=1m", "--history=amqp://me:secret@localhost"], "a .toml file"),
        (["--since=1m", "--history=wrong.toml"], "queue must be a file or amqp://"),
    ],
)
def test_a_wrong_question_gets_one_line(embedded, file, tmp_path, arguments, cause):
    embedded.index.upgrade()
    (tmp_path / "notes.txt").write_text("my notes\n" * 100)
    (tmp_path / "wrong.toml").write_text(
        'queue = "redis://me:secret@localhost"\nsource_log = "a"\nindex = "a"'
    )
    Target(str(tmp_path / "later.db"), create=True).check("index")
    for name, statement in {
        "theirs.db": "CREATE TABLE t (x)",
        "later.db": "PRAGMA user_version = 99",
    }.items():
        with closing(sqlite3.connect(tmp_path / name)) as connection:
            connection.execute(statement)

    result = cli("history", "query", "--history", file, *arguments, cwd=tmp_path)

    assert result.returncode and len(result.stderr.splitlines()) == 1
    assert cause in result.stderr and "secret" not in result.stderr
    assert not (tmp_path / "absent.db").exists()


def web(app, file):
    pipeline = Pipeline(Target(file, create=True))
    pipeline.host = "web1"
    return Client(Web(Apps([app]), Access(), pipeline))


def test_http_gives_what_the_command_gives(embedded, file, name):
    embedded.index.write([Rated(document(origin=origin), Rate()) for origin in ("", "x")])

    answer = web(name, file).get("/history?since=10d&by=origin,day&origin=").json

    assert len(answer) == 1
    assert answer == history("query", file, "--since=10d", "--by=origin,day", "--origin=", "--json")
    assert web(name, file).get("/history?since=soon").status_code == 400
    assert "request_code" in web(name, file).get("/history?since=1m&request-code=GET").text
    assert client(name).get("/history?since=1m").status_code == 404


def test_metric_reaches_back_past_the_ring_and_counts_no_second_twice(app, embedded, file):
    start = int(app.now_ms) // 1000
    stored = [
        document("a", {5: 2}, start=start - 600, app=app.name),
        document("a", {0: 3}, start=start, app=app.name, inbound=False),
        document("a", start=start - 600, app=app.name, host="another"),
    ]
    embedded.index.write([Rated(each, Rate()) for each in stored])
    call("a", 3)
    app.advance(seconds=1)

    def lines(query):
        text = web(app.name, file).get(f"/metric?startTime={(start - 900) * 1000}&{query}").text
        return [line for line in text.splitlines() if "|__system" not in line and "|__cpu" not in line]

    old = f"{start - 595}000|a|2|0|2|0|1|0|0|0"
    assert lines(f"endTime={start}000&identity=a") == [old, f"{start}000|a|3|0|3|0|0|0|0|0"]
    assert lines("maxLines=1") == [old.replace("|a|", "|__total_inbound_traffic__|"), old]


def test_retention_removes_old_minutes_from_the_log_and_the_index(embedded, file, servers, name):

    documents = [document(start=NOON - 86_400 * days) for days in (0, 10)]
    embedded.log.append(documents)
    embedded.index.write([Rated(each, Rate()) for each in documents])

    servers.collector("--history", file, "--retention=7d")

    eventually(lambda: [row["minute"] for row in ask(embedded.index, "minute")], [times.show(NOON)])
    assert list(embedded.log.ids(0, 2**33)) == [documents[0].id]


def test_a_time_of_day_that_is_yet_to_come_can_end_a_range():
    assert query.time_range("11:58Z", "12:05Z", NOON) == (NOON - 120, NOON + 300)
    with pytest.raises(query.QuestionError):
        query.time_range("11:58Z", "11:50Z", NOON)


def test_draining_a_file_that_is_not_there_makes_none(tmp_path):
    result = cli("history", "consume", "--until-empty", "--history", tmp_path / "typo.db")

    assert (result.returncode, "no --rates" in result.stderr, list(tmp_path.iterdir())) == (1, True, [])


def test_whoever_serves_a_pipeline_serves_its_health(app, tmp_path):
    pipeline = Pipeline(Target(str(tmp_path / "own.db"), create=True))
    pipeline.health.report("index", "no room")
    web = Client(Web(Apps([app.name]), Access(), pipeline))

    assert web.get("/healthz").text == "ok\nhistory cannot index: no room\n"
    assert 'forkmeter_history_up{job_name="index"} 0' in web.get("/metrics").text
