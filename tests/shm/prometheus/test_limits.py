"""forkmeter.prometheus when there is no room, when memory is used again, and when it is damaged."""

import mmap
import threading

import pytest

import forkmeter.testing
from forkmeter import _native
from forkmeter._segment import files
from forkmeter.prometheus import Counter, Gauge, Histogram, Info
from forkmeter_collector._custom import own_families
from forkmeter_collector._reader import take_snapshot
from tests.support.calls import call
from tests.support.metrics import served, values


def test_a_flood_of_label_sets_is_counted_under_overflow_with_a_warning(caplog):
    with forkmeter.testing.App(max_series=100) as app:
        flooded, other = (Counter(name, "", ["key"], registry=None) for name in ("flooded", "other"))
        for number in range(3000):
            flooded.labels(number).inc()
        other.labels("new").inc()

        counts = values(app.name, "flooded_total")
        assert (len(counts), counts["__overflow__",], values(app.name, "other_total")) == (
            101,
            2900,
            {("new",): 1},
        )
        assert (len(flooded._metrics) < 1100, len(caplog.records)) == (True, 1)


def flood_a_gauge():
    gauge = Gauge("flooded", "", ["key"], registry=None, multiprocess_mode="sum")
    for number in range(6000):
        gauge.labels(number).inc()


def flood_exemplars():
    counter = Counter("flooded", "", ["key"], registry=None)
    for number in range(6000):
        counter.labels(number).inc(1, {"trace": "x"})


def flood_buckets():
    histogram = Histogram("flooded", "", ["key"], registry=None, buckets=range(300))
    for number in range(6000):
        histogram.labels(number).observe(1)


@pytest.mark.parametrize(
    ("flood", "sample"),
    [(flood_a_gauge, "flooded"), (flood_exemplars, "flooded_total"), (flood_buckets, "flooded_count")],
)
@pytest.mark.long
def test_a_flood_is_all_counted_and_leaves_room_for_the_rest(children, flood, sample):
    with forkmeter.testing.App(max_series=1000) as app:
        call("takes the first lane")
        children.fork().run(flood)
        Counter("other", "", ["key"], registry=None).labels("new").inc()
        call("new")

        flooded, other = own_families(take_snapshot(app.name))
        assert sum(each.value for each in flooded.samples if f"flooded{each.suffix}" == sample) == 6000
        assert (other.samples[0][1:3], app.figures("new").calls) == (({"key": "new"}, 1), 1)


def test_a_gauge_that_added_to_the_overflow_subtracts_there():
    with forkmeter.testing.App(max_series=16) as app:
        gauge = Gauge("busy", "", ["key"], registry=None, multiprocess_mode="livesum")
        for number in range(16):
            gauge.labels(number)
        gauge.labels("x").inc(2)
        gauge.labels("y").inc(100)
        gauge.remove(0)
        gauge.remove(1)
        gauge.labels("x").dec(2)
        gauge.labels("y").dec(100)

        assert set(values(app.name, "busy").values()) == {0}


def test_a_second_object_for_a_gauge_carries_it_over_a_reset(live_app):
    Gauge("busy", "", registry=None, multiprocess_mode="livesum")._stop()
    second = Gauge("busy", "", registry=None, multiprocess_mode="livesum")
    second.inc(3)
    files.remove(live_app.name)
    second.dec(3)

    assert values(live_app.name, "busy") == {(): 0}


def add_to_a_gauge(mode):
    gauge = Gauge("busy", "", registry=None, multiprocess_mode=mode)
    for _ in range(300_000):
        gauge.inc()


@pytest.mark.parametrize("mode", ["sum", "livesum"])
def test_workers_beyond_max_workers_lose_no_addition_to_a_gauge(children, mode):
    with forkmeter.testing.App(max_workers=1) as app:
        call("is the one worker that was expected")
        children.run_together(3, add_to_a_gauge, mode)
        children.fork().run(add_to_a_gauge, mode)

        assert values(app.name, "busy") == {(): 1_200_000}


def test_a_damaged_label_set_is_left_out_alone_and_can_be_cleared(app, caplog):
    counter = Counter("orders", "", ["key"], registry=None)
    counter.labels("damaged").inc()
    counter.labels("sound").inc()
    with open(files.path_of(app.name), "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[memory.find(b'["damaged"]', 0, _native.attached().used)] = ord("?")

    assert (values(app.name, "orders_total"), "is damaged" in caplog.text) == ({("sound",): 1}, True)
    counter.remove_by_labels({"key": "absent"})
    counter.clear()
    assert served(app.name) == []


def test_defining_an_info_never_blanks_it(app, children):
    children.fork().run(lambda: Info("build", "", registry=None).info({"version": "1"}))
    Info("build", "", registry=None)

    assert values(app.name, "build_info") == {("1",): 1}


def test_naming_a_label_set_while_another_thread_removes_it_raises_nothing(app, caplog):
    counter, done = Counter("orders", "", ["key"], registry=None), threading.Event()

    def keep_removing():
        while not done.is_set():
            counter.remove("a")

    remover = threading.Thread(target=keep_removing)
    remover.start()
    try:
        for _ in range(20_000):
            counter.labels("a").inc()
    finally:
        done.set()
        remover.join()
    assert caplog.text == ""
