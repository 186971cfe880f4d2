"""What the collector reads and writes in a real segment."""

from contextlib import closing

import pytest

import forkmeter
import forkmeter.quota
from forkmeter_collector._leases import Leases
from tests.exporter.quota.hosts import call

RULES = [{"name": "api", "resources": ["api"], "limit": "16/hour", "shared": True}]


@pytest.fixture
def leases(app):
    with closing(Leases(app.name)) as leases:
        leases.note_hosts(2, 10_000)
        yield leases


def spend(calls):
    forkmeter.load_rules("quota", RULES)
    return sum(call("api", "ann") for _ in range(calls))


def test_a_key_is_read_only_when_it_has_changed(app, leases):
    spend(4)
    assert [row[1:4] for row in leases.read()] == [(16, 3600, 4)]
    assert leases.read() == []
    app.advance(seconds=3601)

    assert [row[1:4] for row in leases.read()] == [(16, 3600, 0)]


def test_a_host_that_has_had_no_call_can_be_given_a_lease(leases):
    assert leases.write(7, 16, 3600, 3, 0, 0, False) == 0
    assert leases.read() == [(7, 16, 3600, 0, 0, 3, 0, False)]


def test_a_reset_between_reading_and_writing_is_not_lost(leases):
    spend(4)
    ((id, *_),) = leases.read()
    forkmeter.quota.reset("api", "ann")
    leases.write(id, 16, 3600, 8, 0, 0, False)
    leases.drop(id)
    assert [row[-1] for row in leases.read()] == [True]
    leases.write(id, 16, 3600, 9, 0, 0, False)

    assert [row[-1] for row in leases.read()] == [False]


def test_calls_that_another_host_has_reset_stay_void_when_the_key_leaves_play(app, leases):
    assert spend(20) == 8
    ((id, *_),) = leases.read()
    app.advance(seconds=1)
    assert leases.write(id, 16, 3600, 8, 0, 0, True) == 0
    leases.drop(id)
    app.advance(seconds=1)

    assert leases.read() == []
    assert spend(20) == 8
