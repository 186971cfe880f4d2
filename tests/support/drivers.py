"""Meter SQL drivers for the length of a test, and compare their counts with a server's."""

from collections import Counter
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from unittest import mock

import forkmeter
from forkmeter import _native
from forkmeter._auto import sql, status
from forkmeter._auto.libraries import LIBRARIES
from forkmeter._segment import attach
from forkmeter_collector._reader import Reader
from tests.support.metrics import scrape


@contextmanager
def metered(caplog, *drivers):
    """As under `forkmeter run`. This also pins our private uses: no driver may have puzzled us."""
    before, replace = [], sql.Driver.replace

    def noting(driver, owner, name, make):
        before.extend((owner, each, vars(owner).get(each)) for each in (name, "_forkmeter_replaced"))
        replace(driver, owner, name, make)

    with mock.patch.object(sql.Driver, "replace", noting):
        for library, ours in LIBRARIES.items():
            if ours in drivers and find_spec(library.partition(".")[0]):
                import_module(f"forkmeter._auto.{ours}").meter(import_module(library))
    with mock.patch.object(status, "states", {}), mock.patch.object(attach, "upon_use", []):
        yield
    for owner, name, original in reversed(before):
        if not isinstance(owner, type):
            setattr(owner, name, original or ())
        elif original is None and name != "_forkmeter_replaced":
            delattr(owner, name)
        else:
            _native.set_on_type(owner, name, original or ())
    for resources in (sql.SQLITE, sql.POSTGRESQL, sql.MYSQL):
        resources.clear()
    said = [record.message for record in caplog.get_records("setup") + caplog.get_records("call")]
    assert [message for message in said if "not as expected" in message] == []


def counted(app, resource):
    calls = scrape(app.name).by("request_code", "calls_total", resource=resource)
    return Counter({verb: int(count) for verb, count in calls.items() if count})


@contextmanager
def as_the_server_counts(app, server, resource, spelled=None):
    """Both count the same for each verb in the block. The Counter then has it."""
    before, ours = counted(app, resource), Counter()
    with server.statements() as statements:
        yield ours
    ours += counted(app, resource) - before
    for start, verb in (spelled or {}).items():
        statements = [verb if text.startswith(start) else text for text in statements]
    theirs = Counter(text.split()[0].strip(";").upper() for text in statements if text.strip())
    assert ours == theirs, statements
    assert ours


def inner(app, resource, endpoint="/cart"):
    """The calls and the seconds that the breakdown has under the endpoint, and the endpoint's own seconds."""
    rows = Reader(app.name).breakdown()
    row = rows[endpoint, endpoint, resource]
    return row.calls, row.seconds, rows[endpoint, "", ""].own_seconds


def refuse(resource):
    forkmeter.load_rules("flow", [{"resource": resource, "count": 0}])


def allow():
    forkmeter.load_rules("flow", [])
