"""What each release stored opens, whole, in this one."""

import gzip
import re
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from forkmeter import _native, quota
from forkmeter._segment import files, upgrade
from forkmeter.prometheus import Counter
from forkmeter_collector._apps import Apps
from forkmeter_collector._durations import of_series, percentiles, unpack
from forkmeter_collector._reader import take_snapshot
from forkmeter_exporter._history import messages, source
from forkmeter_exporter._history.consumer import Consumer
from forkmeter_exporter._history.health import Health
from forkmeter_exporter._history.rates import open_rates
from forkmeter_exporter._history.target import Target
from tests.release import record
from tests.support.calls import admitted, call
from tests.support.history import ask, history
from tests.support.metrics import client, scrape, served
from tests.support.servers import cli

RELEASES = sorted(Path(__file__).with_name("stored").iterdir())


@pytest.fixture(params=[*RELEASES, None], ids=lambda folder: folder.name if folder else "now")
def folder(request, tmp_path):
    """Each release's files, and those that the recorder writes today."""
    if not request.param:
        record.record(tmp_path / "now")
    return request.param or tmp_path / "now"


@pytest.fixture
def restored(folder, name, monkeypatch):
    monkeypatch.setenv("FORKMETER_MAX_SERIES", "64")
    monkeypatch.setenv("FORKMETER_MAX_WORKERS", "4")
    stored = gzip.decompress((folder / "segment.gz").read_bytes())
    path = Path(files.old_path_of(name) if stored[8] == 1 else files.path_of(name))
    path.touch(0o600)
    path.write_bytes(stored)
    return name


@pytest.mark.parametrize("has_a_worker", [False, True], ids=["as it is", "once a worker has come"])
def test_a_segment_is_served(restored, has_a_worker):
    if has_a_worker:
        _native.refresh()
        assert not Path(files.old_path_of(restored)).exists()
    figures = scrape(restored)
    orders = {"resource": "/orders/<id>", "origin": "mobile", "request_code": "GET", "inbound": "true"}

    assert figures.by("response_code", **orders) == {"200": 1}
    assert figures.by("direction", "traffic_bytes_total", **orders) == {"received": 5, "sent": 70}
    assert figures.total("call_duration_seconds_sum", resource="db.query") == 0.02
    assert [figures.total(f"{each}_total") for each in ("calls", "errors", "blocked", "abandoned")] == [
        11,
        2,
        1,
        1,
    ]
    assert figures.by("resource", "breaker_state") == {"fragile": 1}
    minute = "[01]" if has_a_worker else 1  # windows are not carried over
    assert re.search(
        rf"\n--/orders/<id>\(t:0 .* 1mp:{minute} .*\n---db.query\(", client(restored).get("/tree").text
    )
    own = {each.name: each for each in served(restored, accept="application/openmetrics-text")}
    assert [own[each].value for each in ("orders_total", "level", "size_sum")] == [3, 7, 0.5]
    assert (own["orders_total"].labels["country"], own["orders_total"].exemplar.labels) == (
        "né",
        {"trace": "t"},
    )
    assert own["build_info"].labels["version"] == "1"


def test_a_segment_keeps_its_fine_buckets_and_start_times(folder, restored):
    snapshot = take_snapshot(restored)
    [query] = [series for series in snapshot.series if series.resource == "db.query"]

    # 0.1.0 had neither.
    median, born_ms = (
        (None, 0) if folder.name == "0.1.0" else (pytest.approx(20, rel=0.03), record.START * 1000)
    )
    assert (percentiles(unpack(of_series(query))).p50_ms, query.born_ms) == (
        median,
        born_ms,
    )


def test_a_worker_carries_on_in_a_segment_under_its_rules(restored):
    call("indexed")
    Counter("orders", "Orders.", ["country"], registry=None).labels("né").inc()

    assert [admitted("limited", 3), admitted("fragile"), admitted("private", origin="crawler")] == [2, 0, 0]
    assert (scrape(restored).by("resource")["indexed"], scrape(restored).total("series")) == (2, 11)
    assert [each.value for each in served(restored) if each.name == "orders_total"] == [4]


def test_a_key_has_what_it_had_left_of_its_quota(folder, restored):
    if "quota" not in (folder / "rules.json").read_text():
        pytest.skip("that release had no quotas")

    assert [quota.budget("daily", key).remaining for key in ("ann", "bob", "partner")] == [1, 3, 40]
    assert scrape(restored).total("rule_refusals_total", rule="limited") == 1


class InPlaceOfTheOriginal:
    """A ledger knows its segment by the inode, which a copy does not have."""

    def __init__(self, segment, identity):
        self._segment, self.identity = segment, identity

    def __getattr__(self, name):
        return getattr(self._segment, name)


def test_history_carries_on_from_every_stage(folder, restored, tmp_path, monkeypatch):
    (file := tmp_path / "history.db").write_bytes(gzip.decompress((folder / "history.db.gz").read_bytes()))
    target, health = Target(str(file)), Health()
    with ExitStack() as stack:
        spool, *parts = (
            stack.enter_context(closing(part))
            for part in (target.spool(), target.queue(), target.source_log(), target.index())
        )
        queue, _, index = parts
        assert [(row["team"], row["price"]) for row in ask(index, "team", resource="/orders/<id>")] == [
            ("checkout", pytest.approx(0.0001 + 75e-9 * 0.09))
        ]

        [ledger] = spool.ledgers().values()
        copy = InPlaceOfTheOriginal(upgrade.open_each(restored)[0], ledger.identity)
        monkeypatch.setattr(upgrade, "open_each", lambda app: [copy])
        stack.enter_context(closing(source.Source(Apps([ledger.app]), "web1", spool, 2**30, health))).step(
            True
        )
        source.forward(spool, queue, health)
        queue.publish(messages.SOURCES, (folder / "messages.jsonl").read_bytes().splitlines())
        Consumer(*parts, open_rates(None, health), 1, health).step(0)
        calls = {row["resource"]: row["calls"] for row in ask(index, "resource")}

    once = ("/orders/<id>", "db.query", "indexed", "queued", "spooled", "in a ledger", "in the ring")
    assert calls == dict.fromkeys(once, 1) | {"limited": 2, "fragile": 2, "killed": 0, "sent": 3}
    assert [each["message"] for each in history("failures", file, "--json")] == ["not JSON"]


def test_the_operators_files_are_read(folder):
    checked = cli("rules", "check", folder / "rules.json", "--json")
    orders = record.document("/orders/<id>", origin="monitoring")
    [rate] = open_rates(str(folder / "rates.toml"), Health()).look_up([orders])

    assert (checked.returncode, checked.stderr) == (0, ""), checked.stdout
    assert (rate.fields, rate.tags, rate.price_per_gigabyte) == (
        {"team": "checkout", "cost_centre": "operations"},
        ["public"],
        0.09,
    )
    assert Target(str(folder / "fleet.toml")).is_embedded is False
