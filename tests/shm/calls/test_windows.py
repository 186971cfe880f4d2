"""The rings against a model that simply remembers every event."""

import random

import pytest

import forkmeter
from forkmeter_collector._reader import take_snapshot
from tests.support.calls import call
from tests.support.seeds import seeds

DAY_MS = 86_400_000


def model(events, now, bucket_ms, buckets):
    start = (now // bucket_ms - buckets + 1) * bucket_ms
    return tuple(sum(event[field] for at, *event in events if at >= start) for field in range(5))


def windows(app):
    [series] = take_snapshot(app.name, windows=True).series
    return tuple(series.second), tuple(series.minute)


@pytest.mark.parametrize("seed", seeds(8))
def test_windows_equal_the_events_inside_them(app, seed):
    rng, now, events, running = random.Random(seed), int(app.now_ms), [], []
    for _ in range(600):
        step = rng.choice(
            [0, 0, 1, 7, 250, 499, 500, 1000, 2000, rng.choice([59_000, 60_000, 64_000, 150 * DAY_MS])]
        )
        app.advance(ms=step)
        now += step
        if step > DAY_MS:
            running.clear()
        if running and rng.random() < 0.55:
            entry, count, began = running.pop(rng.randrange(len(running)))
            if failed := rng.random() < 0.3:
                entry.fail()
            entry.response_code = rng.randrange(30)
            entry.exit()
            events.append((now, 0, 0, count, count * failed, (now - began) * 1000))
        else:
            count = rng.choice([1, 1, 3, 10**9])
            running.append((forkmeter.entry("a", count=count, detached=True), count, now))
            events.append((now, count, 0, 0, 0, 0))

        assert windows(app) == (model(events, now, 500, 2), model(events, now, 1000, 60))


def test_windows_stay_right_when_a_total_outgrows_a_checkpoints_forty_bits(app):
    call("a", times=1099, count=10**9)
    app.advance(seconds=61)
    call("a", times=2, count=10**9)

    assert app.figures().calls > 2**40
    assert windows(app) == ((2 * 10**9, 0, 2 * 10**9, 0, 0),) * 2


def test_processes_that_race_into_a_new_bucket_agree_on_its_checkpoint(app, children):
    workers = [children.fork() for _ in range(4)]
    for lap in range(1, 41):
        app.advance(ms=1000)
        for worker in workers:
            worker.begin(call, "a", 500)
        for worker in workers:
            worker.result()

        second, minute = windows(app)
        assert (second[0], second[2], minute[0]) == (2000, 2000, 2000 * lap)
