"""What forkmeter counted, and what a server says it was sent, in the same form."""

from collections import Counter
from contextlib import contextmanager

import forkmeter
from tests.support.metrics import scrape


def counted(app, resource):
    calls = scrape(app.name).by("request_code", "calls_total", resource=resource)
    return Counter({verb: int(count) for verb, count in calls.items() if count})


@contextmanager
def as_the_server_counts(app, server, resource, ignoring=()):
    """Both count the same for each verb in the block. The Counter then has it."""
    before, ours = counted(app, resource), Counter()
    with server.statements() as statements:
        yield ours
    ours += counted(app, resource) - before
    theirs = Counter(text.split()[0].strip(";").upper() for text in statements if text.strip())
    for verb in ignoring:
        del theirs[verb], ours[verb]
    assert ours == theirs, statements
    assert ours


def refuse(resource):
    forkmeter.load_rules("flow", [{"resource": resource, "count": 0}])


def allow():
    forkmeter.load_rules("flow", [])
