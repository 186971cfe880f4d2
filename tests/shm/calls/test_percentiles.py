"""The fine buckets: their bounds, and that they agree with the classic ones whatever happens."""

import itertools
import math
import os
import random
import struct
import time
from collections import Counter
from fractions import Fraction

import pytest

import forkmeter
import forkmeter.testing
from forkmeter import _native, prometheus
from forkmeter._errors import SegmentError
from forkmeter._segment import files
from forkmeter._serving.histograms import observer
from forkmeter_collector._activity import activity_by
from forkmeter_collector._durations import of_series, unpack
from forkmeter_collector._reader import take_snapshot
from tests.support.calls import call
from tests.support.durations import durations
from tests.support.metrics import scrape
from tests.support.processes import DEADLINE, forked, kill_while_it_repeats
from tests.support.seeds import seeds


def last(app, nanoseconds, resource="a", **arguments):
    with forkmeter.entry(resource, **arguments):
        _native.attached().advance(nanoseconds)


def index_of(nanoseconds):
    """Prometheus's, in exact arithmetic: the least i for which 2 ** (i / 16) is no less."""
    power, near = Fraction(nanoseconds, 10**9) ** 16, round(16 * math.log2(nanoseconds / 1e9))
    return next(index for index in range(near - 1, near + 2) if power <= Fraction(2) ** index)


def indices(app):
    """By Prometheus's index. Calls with no fine bucket are under -321."""
    snapshot, spread = take_snapshot(app.name), Counter()
    for members in durations(snapshot).members:
        for series in members:
            spread.update(unpack(of_series(series)))
    return {bucket - 321: calls for bucket, calls in spread.items()}


def in_words(series):
    return sum(word % 2**_native.COUNT_BITS for word in memoryview(series.fine).cast("Q"))


def some_durations(rng, count):
    return [round(10 ** rng.uniform(3, 10)) for _ in range(count)]


def test_each_bound_from_a_microsecond_to_hours_is_prometheus_s(app):
    edges = [int(2 ** (index / 16) * 1e9) for index in range(-318, 16 * 14)]
    given = [edge + step for edge in edges for step in (0, 1)]
    for nanoseconds in given:
        last(app, nanoseconds)

    assert indices(app) == Counter(map(index_of, given))


@pytest.mark.parametrize("seed", seeds(5))
def test_percentiles_are_within_three_per_cent_and_the_classic_buckets_exact(app, seed):
    rng, before = random.Random(seed), take_snapshot(app.name)
    middle, width = rng.uniform(11, 21), rng.choice([0, 0.1, 1])
    given = sorted(round(rng.lognormvariate(middle, width)) for _ in range(rng.randint(1, 1000)))
    for nanoseconds in rng.sample(given, len(given)):
        last(app, nanoseconds, origin=rng.choice("xyz"))

    after = take_snapshot(app.name)
    figures = activity_by(before, after, "resource")["a",]
    true = [given[math.ceil(len(given) * percent / 100) - 1] / 1e6 for percent in (50, 95, 99)]
    assert [figures.p50_ms, figures.p95_ms, figures.p99_ms] == pytest.approx(true, rel=0.023)
    classic = tuple(sum(each <= bound * 1e9 for each in given) for bound in (*after.shape.buckets, math.inf))
    assert durations(after).buckets == (classic,)


def test_a_count_goes_on_past_what_one_word_holds(app):
    call("a", 3000, count=10**9)

    [series] = take_snapshot(app.name).series
    assert series.buckets[0] == in_words(series) == 3 * 10**12


def test_retired_series_leave_their_fine_buckets_in_the_histogram():
    with forkmeter.testing.App(max_series=64, retire_after=1) as app:
        given = some_durations(random.Random(1), 600)
        for number, nanoseconds in enumerate(given):
            call("a", count=0)  # keeps the histogram
            last(app, nanoseconds, origin=str(number // 3))

        assert len(take_snapshot(app.name).series) < 64
        assert indices(app) == Counter(map(index_of, given))


def test_they_are_carried_out_of_a_deleted_file_once_with_their_start(app, children):
    given = some_durations(random.Random(2), 200)
    for nanoseconds in given:
        last(app, nanoseconds)
    other = children.fork()
    other.run(lambda: call("a", count=0))
    [series] = take_snapshot(app.name).series
    os.unlink(files.path_of(app.name))
    _native.refresh()
    other.run(_native.refresh)

    assert indices(app) == Counter(map(index_of, given))
    assert min(each.born_ms for each in take_snapshot(app.name).series) == series.born_ms


def test_kills_leave_no_call_in_one_kind_of_bucket_only(live_app):
    rng = random.Random(3)

    def step():
        with forkmeter.entry("a"):
            sum(range(random.randrange(2000)))

    for _ in range(20):
        kill_while_it_repeats(step, rng)

    [series] = take_snapshot(live_app.name).series
    assert series.buckets[-1] == in_words(series) > 0


def test_with_no_room_the_totals_stay_exact_and_the_app_says_so():
    with forkmeter.testing.App(max_series=2000) as app:
        snapshot = take_snapshot(app.name)
        for number in range(snapshot.segment_limit_bytes // 4 // (64 * 256)):
            observe = observer(b"forkmeter:flood", str(number))
            for index in range(-2000, 800):
                observe(2 ** (index / 16))
        for nanoseconds in some_durations(random.Random(4), 100):
            last(app, nanoseconds)

        [series] = take_snapshot(app.name).series
        assert in_words(series) < series.buckets[-1] == sum(indices(app).values()) == 100
        assert scrape(app.name).total("degraded", reason="percentiles_rough") == 1


def test_remainders_that_are_replaced_give_their_room_back():
    with forkmeter.testing.App(max_series=64, retire_after=1) as app:
        given = [1000 + each // 100 for each in some_durations(random.Random(5), 20_000)]
        for number, nanoseconds in enumerate(given):
            call("a", count=0)
            last(app, nanoseconds, origin=str(number))
            _native.attached().advance(3 * 10**8)
        for nanoseconds in given[:100]:
            last(app, nanoseconds)

        assert indices(app) == Counter(map(index_of, given + given[:100]))
        assert _native.attached().troubles()[_native.TROUBLE_PERCENTILES_ROUGH][0] == 0


def test_a_segment_that_is_full_retires_series_with_their_fine_buckets():
    with forkmeter.testing.App(max_series=64, retire_after=3600) as app:
        given = some_durations(random.Random(6), 200)
        for number, nanoseconds in enumerate(given):
            last(app, nanoseconds, origin=str(number % 2))
        segment, names = _native.attached(), itertools.count()
        segment.advance(1800 * 10**9)  # so that what fills it stays
        for width in (900, 100, 1):  # and then contexts, which fill the gaps of one line
            before = segment.troubles()[_native.TROUBLE_LABEL_SET_OVERFLOW]
            while segment.troubles()[_native.TROUBLE_LABEL_SET_OVERFLOW] == before:
                counter = prometheus.Counter(f"c{next(names)}", "Help.", ["key"], registry=None)
                for number in range(15):
                    counter.labels(f"{number:0{width}}").inc()
        for number in range(1990):
            with forkmeter.context(str(number)):
                pass
        for _ in range(45):
            segment.advance(60 * 10**9)
            call("a", 10, count=0, origin="0")

        assert [series.origin for series in take_snapshot(app.name).series] == ["0"]
        assert indices(app) == Counter(map(index_of, given))


def test_no_bucket_falls_while_calls_with_no_fine_one_are_carried_again(app):
    def carry(calls):
        """A thousand are in no word."""
        words = struct.pack("Q", (_native.ZERO_BUCKET + 1800) << _native.COUNT_BITS | calls)
        labels, total = ("a", False, "", ""), 1000 + calls
        _native.carry_series(
            7, False, labels, "web", "", 1, [("", total, 0)], [], (0,) * 4, [total], 1, words
        )

    def keep_carrying():
        _native.refresh()
        for calls in itertools.count(2):
            carry(calls)

    call("a", count=0)
    carry(1)
    before, changes, deadline = indices(app), 0, time.monotonic() + DEADLINE
    with forked(keep_carrying):
        while changes < 600:
            assert time.monotonic() < deadline
            now = indices(app)
            assert all(now.get(index, 0) >= calls for index, calls in before.items()), (before, now)
            changes, before = changes + (now != before), now


def test_workers_find_damage_to_the_fine_buckets_of_an_own_histogram(app):
    observer(b"forkmeter:damaged", "key")(1234.5)
    [[(*_, fine)]] = [
        rows for name, rows in _native.attached().read_samples(None).items() if name == b"forkmeter:damaged"
    ]
    with open(files.path_of(app.name), "r+b") as file:
        file.seek(file.read(_native.attached().used).index(fine) + 56)  # the node's links
        file.write(struct.pack("I", 1))

    with pytest.raises(SegmentError):
        _native.attached().check()
