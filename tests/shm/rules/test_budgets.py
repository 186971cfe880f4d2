"""A budget against a plain log of every call, and under races, stops and kills."""

import math
import mmap
import random

import pytest

import forkmeter
from forkmeter import quota
from tests.support.calls import admitted
from tests.support.processes import kill_while_it_repeats


def load(limit):
    forkmeter.load_rules("quota", [{"name": "api", "resources": "a", "limit": limit}])


def attempt(count):
    try:
        forkmeter.entry("a", key="ann", count=count).exit()
    except forkmeter.Blocked as blocked:
        return False, blocked.retry_after
    return True, None


@pytest.mark.parametrize("limit", [1, 5, 32, 33, 100, 1000])
@pytest.mark.parametrize("seconds", [1, 3600, 30 * 86_400])
def test_no_period_has_more_than_the_limit_and_no_refusal_is_far_below_it(app, limit, seconds):
    rng, log, now = random.Random(limit * seconds), [], 0
    unit = 1000 if seconds > 7 * 86_400 else 1  # ms
    period, slack = seconds * 1000, math.ceil(limit / 32) - 1
    load(f"{limit}/{seconds} seconds")

    def advance(ms):
        nonlocal now
        app.advance(ms=ms)
        now += ms

    def in_window():
        log[:] = [call for call in log if call[0] > now - period]
        return sum(count for _, count in log)

    refusals = 0
    for _ in range(1500):
        pause = rng.choices([0, period / limit, period / 3, 40 * period], [60, 37, 2.8, 0.2])[0]
        advance(int(pause * rng.random() / unit) * unit)
        count = rng.choice([1, 1, rng.randint(1, max(limit // 5, 1))])
        fits, wait = attempt(count)
        if not fits:
            refusals += 1
            assert in_window() + count > limit - slack
            if rng.random() < 0.8:
                continue
            advance(round(wait * 1000) - unit)
            assert not attempt(count)[0]
            advance(unit)
            assert attempt(count)[0]
        log.append((now, count))
        assert 0 <= limit - in_window() - quota.budget("api", "ann").remaining <= slack

    assert refusals > 20


def test_a_limit_that_keeps_changing_never_lets_more_through(app):
    rng, log = random.Random(7), []
    for step in range(600):
        if step % 10 == 0:
            load(f"{(limit := rng.choice([3, 40, 100, 700]))}/minute")
        app.advance(ms=rng.randrange(3000))
        if attempt(count := rng.randint(1, 1 + limit // 8))[0]:
            log.append((now := app.now_ms, count))
            assert sum(count for at, count in log if at > now - 60_000) <= limit

    assert len(log) > 100


@pytest.mark.parametrize("limit", [20, 5000])
def test_racing_workers_get_exactly_the_budget_in_every_period(app, children, limit):
    load(f"{limit}/minute; 1000000/day")
    workers = [children.fork() for _ in range(4)]
    for _ in range(8):
        for worker in workers:
            worker.begin(lambda: sum(admitted("a", limit // 2, key=key) for key in range(3)))
        assert sum(worker.result() for worker in workers) == 3 * limit
        app.advance(seconds=60)


def test_a_killed_worker_takes_at_most_its_own_call_with_it(app):
    rng, limit = random.Random(3), 20_000
    load(f"{limit}/minute")

    def step():
        counted[0] += admitted("a", key="ann")

    with mmap.mmap(-1, 8) as memory, memoryview(memory).cast("Q") as counted:
        for _ in range(6):
            counted[0] = 0
            for _ in range(10):
                kill_while_it_repeats(step, rng)
            assert limit - 10 <= counted[0] + admitted("a", limit, key="ann") <= limit
            app.advance(seconds=60)
