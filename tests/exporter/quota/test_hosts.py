"""Three hosts in network namespaces, with real workers, collectors and Redis."""

import time

import pytest

from tests.exporter.quota.hosts import PASSWORD, Fleet, call
from tests.support.processes import eventually

pytestmark = pytest.mark.long

FLAT_OUT = None
LIMITS = {"paced": "3000/minute", "rushed": "3000/minute", "login": "5/hour", "burst": "5/hour"}
RULES = {
    "quota": [
        {"name": name, "resources": [name], "limit": limit, "shared": True} for name, limit in LIMITS.items()
    ],
    "flow": [{"resource": "flow", "count": 1000, "clusterMode": True, "clusterConfig": {"thresholdType": 1}}],
}


@pytest.fixture
def fleet(name, servers, children):
    return Fleet(servers, children, RULES)


def near(expected):
    return pytest.approx(expected, rel=0.05)


def test_quotas_hold_under_uneven_load(fleet):
    assert sum(fleet.press("paced", (1200, 200, 0), 4)) == near(3000)
    assert sum(fleet.press("rushed", (FLAT_OUT, 50, 5), 3)) == near(3000)
    assert 5 <= sum(fleet.press("burst", (FLAT_OUT,) * 3, 1)) <= 7


def test_a_small_quota_is_exact_for_calls_that_come_apart(fleet):
    admitted = []
    for at in (0, 1, 1, 1, 2, 0, 1, 2):
        admitted.append(fleet.hosts[at].worker.run(call, "login"))
        time.sleep(0.5)

    assert admitted == [True] * 5 + [False] * 3


@pytest.mark.endurance
@pytest.mark.parametrize("rates", [(1500, 400, 100), (FLAT_OUT, 300, 0), (FLAT_OUT,) * 3])
def test_a_flow_rule_in_cluster_mode_holds_under_uneven_load(fleet, rates):
    assert sum(fleet.press("flow", rates, 10, after=2)) == near(10_000)


def test_a_restarted_store_or_collector_hands_out_nothing_again(fleet):
    first, second, _ = fleet.hosts
    assert sum(fleet.press("rushed", (FLAT_OUT, 0, 0), 2)) == near(3000)

    fleet.store.kill()
    eventually(lambda: "cannot settle with redis://10.77.1.1" in second.get("/healthz"))
    fleet.start_store()
    assert sum(fleet.press("rushed", (100, 100, 100), 3)) <= 2
    first.collector.kill()
    first.start_collector()
    fleet.wait_until_whole()

    assert sum(fleet.press("rushed", (100, 100, 100), 1)) <= 2
    assert second.get("/healthz") == "ok\n"
    assert "answers again" in second.collector.log
    assert PASSWORD not in second.collector.log


@pytest.mark.endurance
@pytest.mark.parametrize("fault", ["partition", "killed collector"])
def test_a_host_that_falls_silent_keeps_the_equal_share_and_says_so(fleet, fault):
    lost, other, _ = fleet.hosts
    assert sum(fleet.press("flow", (2000, 0, 0), 2, after=2)) == near(2000)

    lost.cut_off() if fault == "partition" else lost.collector.kill()
    eventually(other.sees, (2, 1))
    assert fleet.press("flow", (2000, 2000, 0), 5, after=5) == near([5 * 334, 5 * 666, 0])
    assert "with 1 silent host" in other.get("/healthz")
    if fault == "partition":
        assert "keeps to its equal share" in lost.get("/healthz")
        assert lost.scrape().total("quota_store_up") == 0
    lost.plug_in() if fault == "partition" else lost.start_collector()
    assert lost.scrape().total("degraded", reason="quota_local") == 1
    fleet.wait_until_whole()

    assert sum(fleet.press("flow", (2000, 0, 0), 3, after=3)) == near(3000)
