"""The arithmetic and the protocol, over minutes of simulated time."""

import pytest

from tests.exporter.quota.simulation import Fleet
from tests.support.clients import start_redis
from tests.support.servers import Servers

PER_SECOND, PER_MINUTE, FIVE_AN_HOUR = (1, 1000, 1), (2, 3000, 60), (3, 5, 3600)
FLAT_OUT = 100_000


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("redis")) as servers:
        yield start_redis(servers).port


@pytest.fixture
def fleet(port, monkeypatch):
    return Fleet(port, monkeypatch)


@pytest.mark.parametrize(
    "rates", [(1500, 400, 100), (1000, 50, 0), (FLAT_OUT, 0, 0), (FLAT_OUT, 300, 20), (FLAT_OUT,) * 3]
)
def test_uneven_load_gets_the_limit_of_each_second(fleet, rates):
    fleet.run(2, PER_SECOND, rates)

    assert sum(fleet.run(8, PER_SECOND, rates)) == pytest.approx(8000, rel=0.03)
    assert fleet.most_spent[PER_SECOND] <= 1002


@pytest.mark.parametrize("rates", [(800, 50, 0), (300, 300, 300), (600, 200, 5)])
def test_load_within_the_limit_is_not_refused(fleet, rates):
    fleet.run(2, PER_SECOND, rates)
    before = fleet.refused
    admitted = sum(fleet.run(5, PER_SECOND, rates))

    assert fleet.refused - before <= admitted / 100


@pytest.mark.parametrize("rates", [(500, 100, 10), (FLAT_OUT, 0, 0), (FLAT_OUT, 20, 1)])
def test_a_minutes_budget_is_spent_to_the_end(fleet, rates):
    assert 3000 <= sum(fleet.run(8, PER_MINUTE, rates)) <= 3002


def test_a_newcomer_gets_its_part_from_a_host_that_had_it_all(fleet):
    fleet.run(3, PER_SECOND, (FLAT_OUT, 0, 0))
    fleet.run(3, PER_SECOND, (FLAT_OUT, FLAT_OUT, 0))

    assert fleet.run(2, PER_SECOND, (FLAT_OUT, FLAT_OUT, 0)) == pytest.approx([1000, 1000, 0], rel=0.05)


@pytest.mark.parametrize("seed", range(8))
def test_a_small_limit_is_exact_for_calls_that_come_apart(port, monkeypatch, seed):
    fleet = Fleet(port, monkeypatch, hosts=2 + seed % 4, seed=seed)
    limit, admitted = (1, 2, 5, 12)[seed // 2], []
    for _ in range(limit + 3):
        admitted.append(fleet.ask(fleet.rng.randrange(len(fleet.segments)), (3, limit, 3600)))
        fleet.run(0.3)

    assert admitted == [1] * limit + [0] * 3


@pytest.mark.parametrize("seed", range(8))
def test_no_window_has_more_than_one_extra_call_for_each_other_host(port, monkeypatch, seed):
    """Whatever the load, with messages lost and collectors restarted."""
    hosts = 2 + seed % 3
    fleet, key = Fleet(port, monkeypatch, hosts, seed), (1, (1, 5, 20, 300)[seed % 4], 1 + seed % 2)
    for link in fleet.links:
        link.loss = 0.1
    for _ in range(25):
        rates = [fleet.rng.choice([0, 0, key[1] / 2, 3 * key[1], FLAT_OUT]) for _ in range(hosts)]
        fleet.run(fleet.rng.uniform(0.05, 1), key, rates)
        if fleet.rng.random() < 0.3:
            fleet.start_collector(fleet.rng.randrange(hosts))

    assert key[1] <= fleet.most_spent[key] <= key[1] + hosts - 1


def test_light_keys_cause_no_reports(fleet):
    assert all(fleet.ask(id % 3, (id, 3000, 60), 100) == 100 for id in range(30))
    fleet.run(1)

    assert fleet.reports == 0


def test_a_key_leaves_play_and_the_store(fleet):
    fleet.run(2, PER_SECOND, (FLAT_OUT, 10, 0))
    assert all(segment.cells for segment in fleet.segments)
    fleet.run(8)

    assert not any(segment.cells for segment in fleet.segments)
    assert sorted(fleet.redis.keys()) == [b"forkmeter:quota:1:{shop}:fleet", b"now"]


def test_a_spent_key_that_nobody_asks_for_causes_no_reports(fleet):
    fleet.run(1, PER_MINUTE, (FLAT_OUT, 10, 0))
    fleet.run(12)
    before = fleet.reports
    fleet.run(10)

    assert fleet.reports == before


def test_all_that_the_store_has_expires(fleet):
    fleet.run(1, PER_MINUTE, (FLAT_OUT, 0, 0))

    assert [0 < fleet.redis.ttl(key) <= 3660 for key in fleet.redis.keys("forkmeter:*")] == [True] * 3


@pytest.mark.parametrize("is_empty", [True, False], ids=["empty", "from a snapshot"])
def test_a_restarted_store_hands_out_nothing_again(fleet, is_empty):
    fleet.run(0.5, PER_MINUTE, (1000, 0, 0))
    snapshot = {key: fleet.redis.dump(key) for key in fleet.redis.keys("forkmeter:*") if not is_empty}
    fleet.run(2, PER_MINUTE, (FLAT_OUT, 0, 0))
    fleet.redis.flushall()
    for key, value in snapshot.items():
        fleet.redis.restore(key, 0, value)
    fleet.links[0].is_cut = True  # the host that spent it all is the last to come back
    admitted = fleet.run(0.6, PER_MINUTE, (0, FLAT_OUT, FLAT_OUT))
    assert [segment.hosts for segment in fleet.segments] == [3, 3, 3]
    fleet.links[0].is_cut = False

    assert admitted == fleet.run(4, PER_MINUTE, (FLAT_OUT,) * 3) == [0, 0, 0]


def test_a_host_that_does_not_come_back_to_a_restarted_store_keeps_its_share(fleet):
    fleet.redis.flushall()
    fleet.links[2].is_cut = True
    fleet.run(4, PER_SECOND, (FLAT_OUT, 0, FLAT_OUT))

    assert fleet.run(2, PER_SECOND, (FLAT_OUT, 0, FLAT_OUT)) == pytest.approx([1332, 0, 668], rel=0.02)


def test_a_host_that_is_cut_off_keeps_the_equal_share_for_a_minute(fleet):
    rates = (FLAT_OUT, 0, 0)
    fleet.run(2, PER_SECOND, rates)
    fleet.links[0].is_cut, rates = True, (FLAT_OUT, FLAT_OUT, 0)
    fleet.run(6, PER_SECOND, rates)
    assert fleet.run(2, PER_SECOND, rates) == pytest.approx([668, 1332, 0], rel=0.02)
    assert fleet.most_spent[PER_SECOND] <= 1002
    fleet.run(54)
    fleet.run(2, PER_SECOND, rates)
    assert fleet.run(2, PER_SECOND, rates) == pytest.approx([668, 2000, 0], rel=0.02)
    fleet.links[0].is_cut = False
    fleet.run(3, PER_SECOND, rates)

    assert fleet.run(2, PER_SECOND, rates) == pytest.approx([1000, 1000, 0], rel=0.05)


def test_what_a_host_spent_counts_after_it_leaves_until_it_expires(fleet):
    key = (1, 300, 10)
    assert 300 <= sum(fleet.run(1, key, (FLAT_OUT, 0, 0))) <= 302
    fleet.collectors[0].leave()
    fleet.collectors[0] = None
    assert fleet.run(9, key, (0, 1000, 0)) == [0, 0, 0]
    assert fleet.segments[1].hosts == 2

    assert fleet.run(4, key, (0, 1000, 0)) == [0, 300, 0]


def test_a_new_host_learns_what_is_spent(fleet):
    fleet.run(1, FIVE_AN_HOUR, (100, 0, 0))
    fleet.add_host()
    fleet.run(0.1)

    assert fleet.run(1, FIVE_AN_HOUR, (100,) * 4) == [0] * 4
    assert fleet.segments[3].cells[FIVE_AN_HOUR[0]].used_elsewhere == 5


def test_a_reset_on_one_host_reaches_all(fleet):
    assert sum(fleet.run(2, PER_MINUTE, (FLAT_OUT,) * 3)) >= 3000
    fleet.segments[1].reset(PER_MINUTE)
    fleet.run(0.5)

    assert [len(segment.spent(PER_MINUTE)) for segment in fleet.segments] == [0, 0, 0]
    assert 3000 <= sum(fleet.run(5, PER_MINUTE, (FLAT_OUT, 0, 0))) <= 3002


@pytest.mark.parametrize("limit", [100, 5000])
def test_a_changed_limit_reaches_the_hosts_that_are_idle(fleet, limit):
    fleet.run(2, PER_SECOND, (500, 0, 0))
    fleet.run(3, (1, limit, 1), (FLAT_OUT, 0, 0))

    assert sum(fleet.run(2, (1, limit, 1), (FLAT_OUT, 0, 0))) == pytest.approx(2 * limit, rel=0.03)


def test_more_keys_than_fit_a_round_are_all_settled(fleet):
    keys = [(id, 1, 3600) for id in range(1200)]
    assert all(fleet.ask(0, key) for key in keys)
    fleet.run(1)

    assert not any(fleet.ask(1, key) for key in keys)
