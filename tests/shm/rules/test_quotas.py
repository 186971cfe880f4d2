"""Quotas as a user writes them, on the manual clock."""

import json
import os
import sys
import uuid
import zlib

import pytest

import forkmeter
import forkmeter.testing
from forkmeter import _native, quota
from forkmeter._segment import files
from tests.support.calls import admitted
from tests.support.metrics import scrape
from tests.support.processes import run_python
from tests.support.room import troubles
from tests.support.servers import cli


def load(limit, **fields):
    return forkmeter.load_rules("quota", [{"name": "api", "resources": ["/api/*"], "limit": limit, **fields}])


def refusal(resource="/api/a", **arguments):
    with pytest.raises(forkmeter.Blocked) as caught:
        forkmeter.entry(resource, **arguments).exit()
    return caught.value


def test_each_key_has_one_budget_for_all_the_resources_that_match(app):
    load("5/minute")

    assert [admitted("/api/a", 3, key="ann"), admitted("/api/b/<int:id>", 9, key="ann")] == [3, 2]
    assert [admitted("/api/a", 9, key="bob"), admitted("/apis", 9, key="ann")] == [5, 9]
    assert (refusal(key="ann").kind, app.figures("/api/a").blocked) == ("quota", 5)


def test_calls_without_a_key_share_one_budget(app):
    load("3/minute", key="header:X-API-Key")

    assert [admitted("/api/a", 2), admitted("/api/a", 2, key=None), admitted("/api/a", 2, key="")] == [
        2,
        1,
        0,
    ]


def test_a_key_is_its_text(app):
    class Unprintable:
        def __str__(self):
            raise ZeroDivisionError

    load("1/minute")
    name = uuid.uuid4()
    pairs = [
        (7, "7"),
        (b"abc", "abc"),
        (name, str(name)),
        ("é", "é".encode()),
        (2**70, str(2**70)),
        (Unprintable(), None),
    ]
    pairs += [("\ud800", "\ud800"), ("x" * 999 + "a",) * 2, ("x" * 999 + "b",) * 2]

    assert {(admitted("/api/a", key=one), admitted("/api/a", key=same)) for one, same in pairs} == {(1, 0)}


@pytest.mark.skipif(sys.hash_info.algorithm != "siphash13", reason="this CPython has another hash")
def test_a_digest_is_siphash_as_cpython_has_it():
    keys = [bytes(range(200, 200 + length)) for length in range(1, 40)]
    theirs = run_python(f"print(*(hash(key) % 2**64 for key in {keys}))", env={"PYTHONHASHSEED": "0"}).stdout

    assert [_native.key_digest(key) for key in keys] == list(map(int, theirs.split()))


@pytest.mark.parametrize(
    ("spelt", "meant"),
    [
        ("100/minute", "100/minute"),
        (" 100 PER  Minute ", "100/minute"),
        ("10 per 5 seconds", "10/5 seconds"),
        ("10/5minutes", "10/5 minutes"),
        ("2000 per year, 100/day|10 per hour;", "10/hour; 100/day; 2000/year"),
        (["1/s", "5/m", "3 per 60 seconds"], "1/second; 3/minute"),
        ("500/7days", "500/7 days"),
        ("0/month", "0/month"),
    ],
)
def test_a_limit_has_the_spellings_that_people_know(app, spelt, meant):
    load(spelt)

    assert refusal(count=10**6).rule["limit"] == meant


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"limit": "100"}, "limit must be such as '100/minute'"),
        ({"limit": 100}, "limit must be such as"),
        ({"limit": "1.5/second"}, "limit must be such as"),
        ({"limit": "1/fortnight"}, "limit must be such as"),
        ({"limit": "1/0 seconds"}, "in a second to a year"),
        ({"limit": "2000000000/day"}, "at most a billion"),
        ({"key": "X-API-Key"}, "key must be ip, origin, header:NAME"),
        ({"overrides": ["s3cret"]}, "overrides: it must map"),
        ({"overrides": {"s3cret": "lots"}}, "overrides: number 1 must be 'exempt', or such as"),
        ({"overrides": {"10.0.0.0/88": "exempt"}}, "in number 1, it is not an address or a network"),
        ({"key": "ip", "overrides": {"s3cret": "exempt"}}, "in number 1, it is not an address"),
    ],
)
def test_a_wrong_field_is_named_and_no_key_is_quoted(app, fields, said):
    with pytest.raises(ValueError, match=said) as caught:
        load(**{"limit": "1/second"} | fields)

    assert "s3cret" not in str(caught.value)


def test_there_is_no_second_burst_at_a_windows_edge(app):
    load("100/minute")
    app.advance(seconds=59.9)
    assert admitted("/api/a", 200) == 100

    app.advance(seconds=0.2)
    assert refusal().retry_after == 59.8
    app.advance(ms=59_799)
    assert admitted("/api/a") == 0
    app.advance(ms=1)
    assert admitted("/api/a", 200) == 100


def test_a_retry_waits_for_the_slowest_of_all_its_limits_and_a_refusal_spends_none(app):
    forkmeter.load_rules(
        "quota",
        [
            {"name": "short", "resources": "/api/*", "limit": "2/second; 4/minute"},
            {"name": "long", "resources": "/api/*", "limit": "6/hour"},
        ],
    )
    waits = []
    for _ in range(3):
        assert admitted("/api/a", 50) == 2
        waits.append(refusal().retry_after)
        app.advance(seconds=waits[-1])

    assert waits == [1, 59, 3540]


def test_a_call_that_another_rule_refuses_spends_nothing(app):
    load("5/hour")
    forkmeter.load_rules("flow", [{"resource": "/api/a", "count": 1}])

    assert (admitted("/api/a", 50), admitted("/api/b", 50)) == (1, 4)


def test_a_call_that_queues_spends_once(live_app):
    load("3/hour")
    forkmeter.load_rules("flow", [{"resource": "/api/a", "count": 100, "controlBehavior": 2}])

    assert admitted("/api/a", 9, key="ann") == 3


def test_methods_choose_the_calls_and_head_is_a_get(app):
    load("1/hour", methods=["get"])

    assert [admitted("/api/a", 3, request_code=code) for code in ("HEAD", "GET", "POST", None)] == [
        1,
        0,
        3,
        3,
    ]


def test_a_bare_wildcard_leaves_the_apps_queries_and_tasks_alone(app):
    load("1/hour", resources=["*"], key="header:X-API-Key")

    assert [admitted("postgresql shop", 3), admitted("send_mail", 3, inbound=True)] == [3, 3]
    assert admitted("export", 3, key="ann") == 1


def test_the_origin_can_be_the_key(app):
    load("2/hour", key="origin", overrides={"office": "exempt"})

    assert [admitted("/api/a", 5, origin=each) for each in ("ios", "web", "ios", "office")] == [2, 2, 0, 5]


def test_addresses_are_keys_by_prefix_and_the_narrowest_network_gives_the_limit(app):
    overrides = {"10.0.0.0/8": "exempt", "10.1.0.0/16": "3/hour", "2001:db8:1::7": "4/hour"}
    load("2/hour", key="ip", overrides=overrides)
    expected = {
        "192.0.2.1": 2, "::ffff:192.0.2.1": 0, "192.0.2.1:5000": 0, "192.0.2.2": 2,
        "2001:db8::1": 2, "[2001:DB8::ffff]:80": 0, "2001:db8:0:1::1": 2,
        "10.9.9.9": 9, "10.1.2.3": 3, "2001:db8:1::8": 2, "2001:db8:1::7": 4,
        "made up": 2, "another": 0,
    }  # fmt: skip

    assert {address: admitted("/api/a", 9, key=address) for address in expected} == expected


def test_a_secret_is_nowhere_but_the_operator_can_find_and_stop_its_key(app, tmp_path, caplog):
    load("2/hour", overrides={"s3cret-vip": "4/hour"})
    assert [admitted("/api/a", 50, key="s3cret-vip"), admitted("/api/a", 9, key="s3cret-low")] == [4, 2]
    for number in range(5000):
        admitted("/api/a", 3, key=number)

    shown = cli("rules", "show", "--app", app.name).stdout
    top = json.loads(cli("quota", "refused", "--app", app.name, "--top", "2", "--json").stdout)
    digest = cli("quota", "digest", input="s3cret-vip\r\n").stdout.strip()
    assert [(each["quota"], each["refusals"]) for each in top] == [("api", 46), ("api", 7)]
    assert top[0]["digest"] == digest and json.loads(shown)["quota"][0]["overrides"] == {digest: "4/hour"}
    segment = files.map_for_reading(app.name)
    documents = [zlib.decompress(data) for *_, data in segment.documents()]
    with open(segment.path, "rb") as file:
        assert b"s3cret" not in b"".join([file.read(segment.used), *documents])
    assert "s3cret" not in scrape(app.name).text + caplog.text + repr(refusal(key="s3cret-vip"))

    (tmp_path / "rules.json").write_text(shown.replace("4/hour", "0/hour"))
    assert cli("rules", "load", tmp_path / "rules.json", "--app", app.name).returncode == 0
    app.advance(seconds=3600)
    assert [admitted("/api/a", 9, key=key) for key in ("s3cret-vip", "s3cret-low")] == [0, 2]
    assert "api" in cli("quota", "refused", "--app", app.name).stdout


def test_what_is_spent_outlasts_a_deploy_that_changes_the_rule(app, children):
    old = children.fork()
    old.run(load, "100/hour")
    for _ in range(9):
        assert old.run(lambda: admitted("/api/a", 8, key="ann")) == 8
        app.advance(seconds=360)
    old.kill()

    load("256/hour", resources=["/api/*", "/v2/*"])
    assert admitted("/v2/a", 999, key="ann") == 256 - 72
    app.advance(seconds=360)
    assert admitted("/v2/a", 999, key="ann") == 8
    load("10/hour")
    assert admitted("/api/a", 999, key="ann") == 0


def test_the_app_can_ask_what_is_left_and_reset_it(app):
    load("10/second; 5/hour", overrides={"vip": "exempt"})
    assert quota.budget("api", "ann") == (5, 3600, 5, 0)
    admitted("/api/a", 2, key="ann"), admitted("/api/a", 9, key="bob")
    app.advance(seconds=600)

    assert [quota.budget("api", key) for key in ("ann", "ann", "vip")] == [(5, 3600, 3, 3000)] * 2 + [None]
    quota.reset("api", "ann")
    assert [admitted("/api/a", 9, key=key) for key in ("ann", "bob")] == [5, 0]
    with pytest.raises(LookupError, match=r"there is no quota 'apj'; there are .*api"):
        quota.budget("apj")


def test_100_000_keys_are_exact_by_default_under_two_limits(app):
    load("1/hour; 5/day")

    assert [sum(admitted("/api/a", key=key) for key in range(100_000)) for _ in range(2)] == [100_000, 0]
    assert troubles(app.name) == set()


@pytest.mark.long
def test_a_setting_makes_room_for_a_million_keys():
    with forkmeter.testing.App(max_keys=1_000_000) as app:
        load("1/hour")

        assert sum(admitted("/api/a", key=key) for key in range(1_000_000)) == 1_000_000
        assert sum(admitted("/api/a", key=key) for key in range(0, 1_000_000, 97)) == 0
        assert troubles(app.name) == set()


def test_past_the_capacity_keys_share_budgets_and_that_shows_until_room_comes_back():
    with forkmeter.testing.App(max_keys=100) as app:
        load("1/hour")
        first = sum(admitted("/api/a", key=key) for key in range(5000))

        assert 1000 < first <= 100 + 1024
        assert sum(admitted("/api/a", key=key) for key in range(5000)) == 0
        assert scrape(app.name).total("degraded", reason="quota_keys_pooled") == 1

        app.advance(seconds=3610)
        admitted("/api/a", 200, key="sweeper")
        app.advance(seconds=301)
        assert sum(admitted("/api/a", 2, key=f"new {key}") for key in range(70)) == 70
        assert scrape(app.name).total("degraded") == 0


def test_keys_that_come_and_go_take_no_more_memory(app):
    load("3/minute")
    sizes = []
    for generation in range(12):
        assert sum(admitted("/api/a", key=f"{generation}.{key}") for key in range(10_000)) == 10_000
        app.advance(seconds=70)
        sizes.append(os.stat(files.path_of(app.name)).st_blocks)

    assert sizes[-1] <= 1.1 * sizes[4]


def test_a_shared_quota_with_no_collector_holds_on_this_host_and_says_so(app):
    load("8/minute", shared=True)

    assert admitted("/api/a", 20, key="ann") == 8
    assert scrape(app.name).total("degraded", reason="quota_local") == 1


def test_refused_calls_with_made_up_keys_leave_nothing_behind():
    with forkmeter.testing.App(max_keys=1000) as app:
        load("5/day")
        forkmeter.load_rules("flow", [{"resource": "/api/a", "count": 0}])
        assert admitted("/api/b", 9, key="ann") == 5
        for key in range(20_000):
            assert not admitted("/api/a", key=key)
            app.advance(ms=20)

        assert (troubles(app.name), admitted("/api/b", key="ann")) == (set(), 0)


def test_a_shared_quota_leaves_a_small_segment_its_windows():
    with forkmeter.testing.App(max_series=64) as app:
        load("1/hour", shared=True)
        assert sum(admitted(f"/api/{key % 10}", 2, key=key) for key in range(1000)) == 1000

        assert troubles(app.name) == {"quota_local"}
