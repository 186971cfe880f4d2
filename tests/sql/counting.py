"""What forkmeter counted, and what a server says it was sent, in the same form."""

from collections import Counter
from contextlib import contextmanager

import forkmeter
from forkmeter_collector._reader import Reader
from tests.support.metrics import scrape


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
