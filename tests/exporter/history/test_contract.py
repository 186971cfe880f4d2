"""What every queue, source log and index must do. Indexes may take a moment to show a write."""

import time

import pytest

from forkmeter_exporter._history.documents import Rate, Rated
from forkmeter_exporter._history.messages import FAILURES, SOURCES, UPDATES
from forkmeter_exporter._history.parts import Selection
from tests.support.history import EVER, NOON, ask, document
from tests.support.processes import DEADLINE, eventually

AWKWARD = "'\"; DROP\n<b>\0é😀"


def take(queue, count, queues=(SOURCES, UPDATES)):
    taken = []
    while len(taken) < count:
        deliveries = queue.receive(queues, 100, DEADLINE)
        assert deliveries
        queue.acknowledge(deliveries)
        taken += [(each.queue, each.body) for each in deliveries]
    return taken


def test_a_queue_delivers_any_bytes_in_order_and_once(parts):
    bodies = [b"", b"\xff\0", *(b"%d" % number for number in range(250))]
    parts.queue.publish(SOURCES, bodies)
    parts.queue.publish(UPDATES, [b"update"])
    parts.queue.publish(FAILURES, [b"failure"])
    eventually(lambda: parts.queue.depth(SOURCES), 252)

    taken = take(parts.queue, 253)

    assert [body for queue, body in taken if queue == SOURCES] == bodies
    assert (UPDATES, b"update") in taken
    parts.queue.close()
    assert parts.queue.receive([SOURCES, UPDATES], 10, 0.1) == []
    assert parts.queue.depth(FAILURES) == 1


def test_what_is_not_acknowledged_comes_again_however_often(parts):
    parts.queue.publish(SOURCES, [b"again"])
    for _ in range(25):
        assert [each.body for each in parts.queue.receive([SOURCES], 10, DEADLINE)] == [b"again"]
        parts.queue.close()


def test_two_consumers_do_not_get_the_same_message(parts):
    parts.queue.publish(SOURCES, [b"one"])
    assert parts.queue.receive([SOURCES], 10, DEADLINE)

    assert parts.another("queue").receive([SOURCES], 10, 0.2) == []


def test_a_delayed_message_counts_as_waiting_and_holds_no_other_up(parts):
    began = time.monotonic()
    parts.queue.publish(UPDATES, [b"much later"], 64)
    parts.queue.publish(UPDATES, [b"later"], 1)
    parts.queue.publish(UPDATES, [b"now"])

    assert sorted(body for _, body in take(parts.queue, 2)) == [b"later", b"now"]
    assert time.monotonic() - began >= 1
    eventually(lambda: parts.queue.depth(UPDATES), 1)


def test_a_source_log_keeps_the_newest_version_in_any_order(parts):
    old, new = (document(AWKWARD, {0: version}, version=version) for version in (1, 2))
    other = document("other", version=5)
    parts.log.append([old, other])
    assert parts.log.latest([old.id]) == {old.id: old}

    parts.log.append([new, old, new])
    parts.log.append([old])

    assert parts.log.latest([old.id, other.id, f"{NOON}-unknown"]) == {old.id: new, other.id: other}


def test_a_source_log_lists_and_expires_by_minute(parts):
    documents = [document(name, start=NOON + 60 * minute) for minute in range(4) for name in "abc"]
    parts.log.append(documents)
    ids = [each.id for each in documents]

    assert sorted(parts.log.ids(NOON + 60, NOON + 180)) == sorted(ids[3:9])
    parts.log.expire(NOON + 120)
    assert sorted(parts.log.ids(*EVER)) == sorted(parts.log.latest(ids)) == sorted(ids[6:])


def test_an_index_takes_new_rates_for_a_version_but_never_an_older_version(parts):
    def write(version, team):
        rated = Rated(document(AWKWARD, {7: version}, version=version), Rate({"team": team}, ["t"], 0.5))
        assert parts.index.write([rated]) == {}
        return rated

    assert list(parts.index.scan(Selection(*EVER))) == ask(parts.index, "team") == []
    write(2, "first")
    kept = write(2, "second")
    write(1, "stale")
    marker = Rated(document(start=NOON + 60), Rate())
    parts.index.write([marker])

    eventually(lambda: list(parts.index.scan(Selection(*EVER))), [kept, marker])


@pytest.mark.parametrize(
    ("by", "labels", "expected"),
    [
        ([], {}, [(15,)]),
        (["team"], {}, [("", 12), ("red", 3)]),
        (["tag"], {}, [("", 12), ("x", 3), ("y", 2)]),
        (["inbound", "origin"], {}, [(False, "", 8), (True, "", 5), (True, AWKWARD, 2)]),
        (["resource"], {"origin": AWKWARD}, [("b", 2)]),
        (["host"], {"origin": "", "resource": "a"}, [("web1", 9), ("web2", 4)]),
        (["nothing"], {}, [("", 15)]),
    ],
)
def test_an_index_adds_up_by_anything(parts, by, labels, expected):
    parts.index.write(
        [
            Rated(document("a", {0: 1}), Rate({"team": "red"}, ["x"])),
            Rated(document("b", {0: 2}, origin=AWKWARD), Rate({"team": "red"}, ["x", "y"])),
            Rated(document("a", {0: 4}, host="web2", start=NOON + 86_400), Rate()),
            Rated(document("a", {0: 8}, inbound=False), Rate()),
        ]
    )

    def rows():
        return [tuple(row[name] for name in (*by, "calls")) for row in ask(parts.index, *by, **labels)]

    eventually(rows, expected)


def test_an_index_pages_through_many_groups_and_expires_across_days(parts):
    starts = [NOON + 120 * number for number in range(-1100, 1100)]
    parts.index.write([Rated(document(start=start, sent=10**9), Rate({}, [], 0.25, 2)) for start in starts])

    eventually(lambda: len(ask(parts.index, "minute")), len(starts))
    assert [each.document.start for each in parts.index.scan(Selection(*EVER))] == starts
    assert [row["calls"] for row in ask(parts.index, "day")] == [20, 720, 720, 720, 20]
    assert [(row["sent"], row["price"]) for row in ask(parts.index)] == [(2200 * 10**9, 2200 * 2.25)]

    parts.index.expire(NOON)
    eventually(lambda: [each.document.start for each in parts.index.scan(Selection(*EVER))], starts[1100:])
