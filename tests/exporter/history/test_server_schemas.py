"""What forkmeter makes on OpenSearch and Cassandra lives beside a site's own, and replaces the first release's."""

import re
from contextlib import closing

import pytest
import urllib3
from cassandra.cluster import Cluster

from forkmeter_exporter._history.backends import cassandra, opensearch
from forkmeter_exporter._history.documents import Rate, Rated
from forkmeter_exporter._history.target import Target
from tests.support.history import EVER, NOON, ask, document, varied
from tests.support.processes import eventually

pytestmark = pytest.mark.fleet

CATCH_ALL = {"index_patterns": ["*"], "template": {"settings": {"number_of_shards": 3}}}


@pytest.fixture
def places(fleet, tmp_path):
    return Target(str(fleet.new_target(tmp_path / "fleet.toml")))


@pytest.fixture
def own_name(places, tmp_path):
    """That of the keyspace, and the start of the indices'."""
    return re.search(r"/(history\d+)", (tmp_path / "fleet.toml").read_text())[1]


@pytest.fixture
def rest(fleet):
    def rest(method, path, body=None):
        url = f"http://127.0.0.1:{fleet.ports['opensearch']}/{path}"
        response = urllib3.request(method, url, json=body, timeout=60)
        assert response.status == 200, response.data
        return response.json()

    yield rest
    rest("DELETE", "_index_template/site*")


def write_and_find(index, *documents):
    assert index.write([Rated(each, Rate()) for each in documents]) == {}
    # Without our mappings, a name could not be grouped by.
    eventually(
        lambda: {each.resource for each in documents} <= {row["resource"] for row in ask(index, "resource")}
    )


def settings_of(rest, pattern):
    return [each["settings"]["index"] for _, each in sorted(rest("GET", f"{pattern}/_settings").items())]


def test_our_template_wins_over_catch_alls_that_came_before_or_after(places, own_name, rest):
    before, after = (0, 1, 100, 500, 9999, 10**6), (10, 50, 200, 1000, 10**9)
    for priority in before:
        rest("PUT", f"_index_template/site-{priority}", CATCH_ALL | {"priority": priority})
    with closing(places.index()) as index:
        write_and_find(index, document("/a b"))
        for priority in after:
            rest("PUT", f"_index_template/site-{priority}", CATCH_ALL | {"priority": priority})
        write_and_find(index, document("/c d", start=NOON + 86_400))

    settings = settings_of(rest, f"{own_name}.v1.*")
    assert [(each["number_of_shards"], each["codec"]) for each in settings] == [("1", "best_compression")] * 2
    assert rest("GET", f"_cluster/health/{own_name}.v1.*")["status"] == "green"
    rest("PUT", f"theirs-{own_name}")
    assert settings_of(rest, f"theirs-{own_name}")[0]["number_of_shards"] == "3"


def test_the_first_releases_template_is_replaced_and_its_indices_still_serve(places, own_name, rest):
    prefix = f"{own_name}.v1"
    fields = {name: kind for name, kind in opensearch._MAPPINGS["properties"].items() if name != "buckets"}
    first = {"mappings": opensearch._MAPPINGS | {"properties": fields}}
    rest("PUT", f"_index_template/{prefix}", {"index_patterns": [f"{prefix}.*"], "template": first})
    rest("PUT", f"{prefix}.{opensearch._day(NOON)}")

    with closing(places.index()) as index:
        write_and_find(index, document("old"), document("new", start=NOON + 86_400))

    rest("PUT", "_index_template/site", CATCH_ALL)  # the first release's made OpenSearch refuse this
    assert [each.get("codec") for each in settings_of(rest, f"{prefix}.*")] == [None, "best_compression"]


@pytest.fixture
def cql(fleet):
    with Cluster(["127.0.0.1"], fleet.ports["cassandra"]) as cluster:
        yield cluster.connect().execute


def strategies(cql, keyspace):
    rows = cql("SELECT table_name, compaction FROM system_schema.tables WHERE keyspace_name = %s", [keyspace])
    return {
        table: options["class"].rpartition(".")[2].removesuffix("CompactionStrategy")
        for table, options in rows
    }


def test_the_first_releases_tables_get_unified_compaction_unless_the_site_chose(
    places, own_name, cql, monkeypatch
):
    old = document()
    with monkeypatch.context() as first_release, closing(places.source_log()) as log:
        first_release.setattr(cassandra, "_EXPIRING", ())
        log.append([old])
    assert set(strategies(cql, own_name).values()) == {"SizeTiered"}
    cql(f"ALTER TABLE {own_name}.minutes WITH compaction = {{'class': 'LeveledCompactionStrategy'}}")

    with closing(places.source_log()) as log:
        assert log.latest(list(log.ids(*EVER))) == {old.id: old}

    assert strategies(cql, own_name) == {"format": "SizeTiered", "minutes": "Leveled", "sources": "Unified"}


def test_a_cassandra_that_refuses_the_strategy_still_keeps_the_log(places, monkeypatch, caplog):
    monkeypatch.setattr(cassandra, "_COMPACTION", "{'class': 'AbsentCompactionStrategy'}")

    with closing(places.source_log()) as log:
        log.append([document()])
        assert list(log.ids(*EVER)) == [document().id]

    assert "sources WITH compaction" in caplog.text


def test_expired_minutes_give_their_space_back(fleet, places, own_name, cql):
    with closing(places.source_log()) as log:
        log.append(varied(4, 50))
        assert strategies(cql, own_name) == {
            "format": "SizeTiered",
            "minutes": "Unified",
            "sources": "Unified",
        }
        cql(f"ALTER TABLE {own_name}.sources WITH memtable_flush_period_in_ms = 1000")
        eventually(lambda: fleet.cassandra_bytes(own_name, "sources") > 50_000)
        full = fleet.cassandra_bytes(own_name, "sources")

        log.expire(NOON + 180)

        eventually(lambda: fleet.cassandra_bytes(own_name, "sources") < full / 2)
        assert len(list(log.ids(*EVER))) == 50
