"""The three kinds of message, and what becomes of each when a step fails."""

import json
from contextlib import closing

import msgspec
import pytest

from forkmeter_exporter._history import consumer, messages
from forkmeter_exporter._history.documents import HistoryError, Rate, Rated
from forkmeter_exporter._history.health import Health
from forkmeter_exporter._history.messages import FAILURES, SOURCES, UPDATES, Failure
from tests.support.history import ask, document, history

DOCUMENT = document("a", {0: 3})
FIELDS = msgspec.to_builtins(DOCUMENT)
CDC = {"cdc": True, "document": {"id": DOCUMENT.id}}
UPDATE = {"type": "update", "id": DOCUMENT.id}

SOURCE_FORMS = [(SOURCES, {"type": "source", "document": FIELDS}), (SOURCES, {"document": FIELDS})]
LOOK_UP_FORMS = [
    (SOURCES, CDC),
    (SOURCES, {"type": "source", **CDC}),
    (SOURCES, {"cdc": True, "document": msgspec.to_builtins(document("a", {0: 99}, version=9))}),
    (SOURCES, UPDATE),
    (SOURCES, {"type": "update", **CDC}),
    (UPDATES, UPDATE),
    (UPDATES, CDC),
    (UPDATES, {"type": "source", "document": FIELDS}),
]


class Line:
    """A consumer on real parts, with rates that the test controls."""

    def __init__(self, parts):
        self.parts, self.health, self.meanwhile = parts, Health(), lambda: None
        self.consumer = consumer.Consumer(parts.queue, parts.log, parts.index, self, 2, self.health)

    def look_up(self, documents):
        self.meanwhile()
        return [Rate({"team": "red"})] * len(documents)

    def send(self, queue, message):
        self.parts.queue.publish(
            queue, [message if isinstance(message, bytes) else json.dumps(message).encode()]
        )
        assert self.consumer.step(0) == 1

    def indexed(self):
        return [(row["team"], row["calls"]) for row in ask(self.parts.index, "team")]

    def waiting(self):
        """Those held back by a delay too."""
        with self.parts.queue.writing() as connection:
            connection.execute("UPDATE queue SET due = 0")
        with closing(self.parts.another("queue")) as queue:
            return [each[:2] for each in queue.receive(messages.QUEUES, 100, 0)]


@pytest.fixture
def line(embedded):
    return Line(embedded)


def broken(*arguments):
    raise HistoryError("it is down")


@pytest.mark.parametrize(("queue", "message"), SOURCE_FORMS)
def test_a_source_is_logged_rated_and_indexed_once_however_often_it_comes(line, queue, message):
    line.send(queue, message)
    line.send(queue, message)

    assert line.parts.log.latest([DOCUMENT.id]) == {DOCUMENT.id: DOCUMENT}
    assert (line.indexed(), line.waiting()) == ([("red", 3)], [])


@pytest.mark.parametrize(("queue", "message"), LOOK_UP_FORMS)
def test_an_update_or_a_change_indexes_the_last_source_and_stops_if_there_is_none(line, queue, message):
    line.send(queue, message)
    assert (line.indexed(), line.waiting(), line.parts.log.latest([DOCUMENT.id])) == ([], [], {})

    line.parts.log.append([DOCUMENT])
    line.send(queue, message)
    assert line.indexed() == [("red", 3)]


def test_an_update_stops_if_a_newer_source_came_while_it_was_rated(line):
    line.parts.log.append([DOCUMENT])
    line.meanwhile = lambda: line.parts.log.append([document("a", {0: 4}, version=2)])

    line.send(UPDATES, UPDATE)

    assert (line.indexed(), line.health.documents["stale",]) == ([], 1)


def test_an_update_that_passed_its_check_still_cannot_overwrite_a_newer_document(line):
    line.parts.log.append([DOCUMENT])
    line.meanwhile = lambda: line.parts.index.write([Rated(document("a", {0: 4}, version=2), Rate())])

    line.send(UPDATES, UPDATE)

    assert line.indexed() == [("", 4)]


@pytest.mark.parametrize("step", ["log", "rates", "index"])
@pytest.mark.parametrize(
    ("queue", "message", "retried_on"),
    [(*form, SOURCES) for form in SOURCE_FORMS] + [(*form, UPDATES) for form in LOOK_UP_FORMS],
)
def test_a_failure_is_retried_on_the_right_queue_and_then_logged(
    line, monkeypatch, step, queue, message, retried_on
):
    monkeypatch.setattr(consumer, "BACK_OFF", [0])
    line.parts.log.append([DOCUMENT])
    for part, method in {"log": [("log", "append"), ("log", "latest")], "index": [("index", "write")]}.get(
        step, []
    ):
        monkeypatch.setattr(getattr(line.parts, part), method, broken)
    if step == "rates":
        line.meanwhile = broken

    line.send(queue, message | {"theirs": [1]})
    for count in (1, 2):
        retried = message | {"theirs": [1], "retry": True, "retry_count": count}
        assert [(name, json.loads(body)) for name, body in line.waiting()] == [(retried_on, retried)]
        line.consumer.step(0)

    ((name, body),) = line.waiting()
    failure = Failure.read(body)
    assert (name, failure.queue, failure.reason) == (FAILURES, retried_on, "it is down")
    assert (line.health.retries[retried_on,], line.health.failures[retried_on,]) == (2, 1)


def test_a_retry_backs_off(line):
    line.meanwhile = broken
    line.consumer._retries = 100
    line.send(SOURCES, {"document": FIELDS, "retry_count": 50})

    assert (line.consumer.step(0), len(line.waiting())) == (0, 1)


def test_a_message_is_not_acknowledged_until_its_retry_is_published(line, monkeypatch):
    line.parts.queue.publish(SOURCES, [messages.source(DOCUMENT)])
    line.meanwhile = broken
    monkeypatch.setattr(line.parts.queue, "publish", broken)
    with pytest.raises(HistoryError):
        line.consumer.step(0)

    line.meanwhile = lambda: None
    assert (line.consumer.step(0), line.indexed()) == (1, [("red", 3)])


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "truncated"),
        (b'{"x": "\xff", "type": "update", "id": "60-a"}', "0xff"),
        (b"[]", "Expected `object`"),
        (b'{"x":' + b"[" * 60_000, "malformed message"),
        (b" " * 70_000, "over 64 KiB"),
        ({"version": 2, "document": FIELDS}, "$.version"),
        ({"type": "other"}, "$.type"),
        ({"type": "update"}, "malformed document"),
        ({"type": "update", "id": "x\n"}, "$.id"),
        ({"document": FIELDS | {"start": DOCUMENT.start + 60}}, "the id must begin"),
        ({"document": FIELDS | {"sent": -1}}, "$.sent"),
        ({"document": FIELDS | {"resource": "\ud800"}}, "malformed"),
        ({"document": FIELDS | {"seconds": FIELDS["seconds"] | {"calls": [1]}}}, "$.seconds.calls"),
    ],
    ids=range(13),
)
def test_a_malformed_message_goes_whole_to_the_failure_log_and_spoils_no_other(line, body, cause):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    line.parts.queue.publish(SOURCES, [body, messages.source(DOCUMENT)])

    assert line.consumer.step(0) == 2

    ((name, stored),) = line.waiting()
    assert (name, Failure.read(stored).message, line.indexed()) == (FAILURES, body, [("red", 3)])
    assert cause in Failure.read(stored).reason


def test_failures_are_listed_without_loss_and_replayed_with_fresh_retries(parts, target):
    spent = messages.with_retries(messages.source(DOCUMENT), 20)
    failures = [Failure(SOURCES, "it was \x1b[31mdown", spent), Failure(UPDATES, "malformed", b"\xff")]
    parts.queue.publish(FAILURES, [each.encode() for each in failures])

    table = history("failures", target)
    assert DOCUMENT.id in table and "\x1b" not in table
    assert sorted(row["id"] for row in history("failures", target, "--json")) == ["", DOCUMENT.id]
    assert history("failures", target, "--replay") == "replayed 2 messages\n"

    (replayed,) = parts.queue.receive([SOURCES], 1, 30)
    assert messages.read(SOURCES, replayed.body) == (DOCUMENT.id, DOCUMENT, 0)
    assert history("failures", target, "--discard") == "discarded 0 messages\n"
