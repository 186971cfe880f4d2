"""The cap on hosts, which all of an app's workers share."""

import os

import pytest

import forkmeter.testing
from forkmeter._auto import crowds, hosts
from forkmeter_exporter._reports.doctor import examine_app
from tests.support.room import troubles

SHARED = "http __overflow__"


def name_of(host):
    return crowds.resource("http", host)


def call(*names):
    for host in names:
        forkmeter.entry(name_of(host)).exit()


@pytest.fixture
def full(app, monkeypatch):
    monkeypatch.setenv("FORKMETER_MAX_HOSTS", "2")
    call("a", "b")


@pytest.mark.parametrize(
    ("server", "resource"),
    [
        (("https", "API.Example.com.", 443), "http api.example.com"),
        (("http", "example.com", 443), "http example.com:443"),
        (("http", "user:secret@example.com", None), "http example.com"),
        (("http", "::1", 8000), "http [::1]:8000"),
        (("http", "[::1]", 80), "http [::1]"),
    ],
)
def test_a_host_has_one_name_however_it_is_spelt(app, server, resource):
    assert hosts.arguments("GET", *server)["resource"] == resource


def crawl():
    call("everyones", *(f"{os.getpid()}.{n}" for n in range(60)))


def test_workers_that_come_and_go_share_one_cap_and_lose_no_call(app, children):
    for _ in range(3):
        children.run_together(3, crawl)

    assert (len(app.parents()), app.figures().calls) == (100 + 1, 9 * 61)


def test_the_rest_are_counted_together_and_that_is_said(app, full, caplog):
    call("c", "d", "a")

    assert [app.figures(resource).calls for resource in ("http a", "http b", SHARED)] == [2, 1, 2]
    assert (len(caplog.records), "FORKMETER_MAX_HOSTS" in caplog.text) == (1, True)
    assert any(SHARED in finding.fact for finding in examine_app(app.name)[1])
    assert crowds.resource("mongodb", "shop") == "mongodb shop"


def test_an_idle_host_gives_its_place_up_and_a_busy_one_keeps_it(app, full):
    app.advance(seconds=3000)
    call("b")
    assert name_of("c") == SHARED
    app.advance(seconds=700)

    assert [name_of(host) for host in "cdba"] == ["http c", SHARED, "http b", SHARED]


@pytest.mark.parametrize(
    "rule", [{"resource": "http pay.example"}, {"resource": "http pay.*", "regex": True}]
)
def test_a_rule_finds_its_host_in_a_crowd(app, full, rule):
    forkmeter.load_rules("flow", [rule | {"count": 0}])
    with pytest.raises(forkmeter.Blocked):
        call("pay.example")

    assert (name_of("other"), troubles(app.name)) == (SHARED, set())


@pytest.mark.parametrize(
    ("pattern", "trouble"), [("http .*", "limits_pooled"), (r"http \d+", "rule_not_enforced")]
)
def test_a_rule_about_a_whole_crowd_does_not_lift_the_cap_and_the_operator_is_told(
    app, full, pattern, trouble
):
    forkmeter.load_rules("flow", [{"resource": pattern, "regex": True, "count": 1000}])
    call(*map(str, range(300)))

    assert (len(app.parents()) <= 103, troubles(app.name)) == (True, {trouble})


def test_a_small_segment_keeps_room_for_the_app():
    with forkmeter.testing.App(max_series=64) as app:
        call(*map(str, range(300)))
        forkmeter.entry("/route").exit()
        assert (app.figures("/route").calls, troubles(app.name)) == (1, set())


@pytest.mark.parametrize("text", ["many", "-1", "2001", "9" * 5000])
def test_a_wrong_cap_is_ignored_with_a_warning(app, monkeypatch, caplog, text):
    monkeypatch.setenv("FORKMETER_MAX_HOSTS", text)
    assert (name_of("a"), "ignoring FORKMETER_MAX_HOSTS" in caplog.text) == ("http a", True)
