"""Packed durations, and sharing them out between two minutes."""

import random
from collections import Counter

import pytest

from forkmeter import _native
from forkmeter_collector import _durations, _sharing
from forkmeter_collector._durations import BUCKETS, UNKNOWN, Percentiles, pack, percentiles, unpack
from tests.support.percentiles import assert_percentiles, bucket_of, packed, some_durations


@pytest.mark.parametrize("seed", range(20))
def test_they_add_and_subtract_as_counts_do(seed):
    chance = random.Random(seed)
    a, b = (
        Counter(
            {
                bucket: chance.randint(1, chance.choice([1, 70, 2**20, 2**51]))
                for bucket in chance.sample(range(BUCKETS), chance.choice([0, 3, 200, BUCKETS]))
            }
        )
        for _ in range(2)
    )

    assert unpack(pack(a)) == a
    assert _durations.add([pack(a), pack(b)]) == _durations.add_without_c([pack(a), pack(b)]) == pack(a + b)
    assert _durations.subtract(pack(a), pack(b)) == pack(a - b)


def test_any_bytes_are_read_or_refused_alike_with_c_and_without():
    def outcome(add, data):
        try:
            return add([data, data])
        except ValueError:
            return None

    chance, refused = random.Random(1), 0
    for _ in range(3000):
        data = bytes(chance.choices([0, 1, 2, 0x0F, 0x7E, 0x80, 0xFE, 0xFF], k=chance.randrange(14)))
        assert outcome(_durations.add, data) == outcome(_durations.add_without_c, data)
        refused += outcome(_durations.add, data) is None
    assert 500 < refused < 2500


def test_calls_with_no_fine_bucket_are_unknown_and_many_of_them_give_no_percentiles():
    assert unpack(_native.pack_durations(b"", 7)) == {UNKNOWN: 7}
    assert percentiles({bucket_of(0.1): 5000, UNKNOWN: 5}).percentile_calls == 5000
    assert percentiles({bucket_of(0.1): 5000, UNKNOWN: 50}) == Percentiles()


def shared(mine, others):
    both = packed(mine + others)
    share = _sharing.take(both, round(sum(mine + others) * 1e6), len(mine), round(sum(mine) * 1e6))
    rest = _durations.subtract(both, share)
    assert _durations.add([share, rest]) == both
    assert sum(unpack(share).values()) == len(mine)
    return unpack(share), unpack(rest)


def test_each_span_gets_as_many_durations_as_it_has_calls():
    chance = random.Random(1)
    for _ in range(300):
        mine, others = (some_durations(chance, chance.choice([1, 2, 10, 300])) for _ in range(2))
        shared(mine, others)
        whole = packed(mine + others)
        for times in ((0, 0), (5, 10**15), (10**15, -3), (2**64, 1)):
            assert sum(unpack(_sharing.take(whole, times[0], len(mine), times[1])).values()) == len(mine)


@pytest.mark.parametrize(
    ("calm", "troubled", "slow"),
    [(1, 0, 1), (3000, 0, 1), (3000, 3000, 150), (40, 3000, 90), (1000, 0, 1000)],
)
@pytest.mark.parametrize("seed", range(5))
def test_a_spike_stays_in_its_own_span(calm, troubled, slow, seed):
    chance = random.Random(seed)

    def around(seconds, count):
        return [seconds * chance.lognormvariate(0, 0.3) for _ in range(count)]

    quiet, spiking = around(0.01, calm), around(0.01, troubled) + around(2, slow)
    for share in (shared(quiet, spiking)[0], shared(spiking, quiet)[1]):
        assert percentiles(share).p99_ms < 30


def test_spans_that_are_alike_get_alike_shares():
    durations = some_durations(random.Random(1), 2000)

    for share, times in zip(shared(durations, durations * 3), (1, 3), strict=True):
        assert_percentiles(percentiles(share)._asdict(), durations * times)
