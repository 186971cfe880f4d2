"""Documents to send, and reading them back."""

import json
import time
import zlib
from contextlib import closing

from forkmeter_collector._documents import Document, Seconds
from forkmeter_exporter._history import query
from forkmeter_exporter._history.documents import HistoryError
from forkmeter_exporter._history.target import Target
from tests.support.servers import cli

# Within the default retention, and with a whole day on either side of it in the past.
NOON = (int(time.time()) // 86_400 - 3) * 86_400 + 43_200
EVER = (0, 2**33)


def document(resource="a", calls=None, *, start=NOON, version=1, received=0, sent=0, **labels):
    """`calls` has a count for some seconds of the minute. Each call takes a millisecond."""
    counts = [({0: 1} if calls is None else calls).get(second, 0) for second in range(60)]
    labels = {"host": "web1", "app": "shop", "inbound": True, "origin": "", "request_code": ""} | labels
    return Document(
        id=f"{start}-{zlib.crc32(repr((resource, labels)).encode()):x}",
        last_published=version,
        start=start,
        resource=resource,
        seconds=Seconds(counts, [0] * 60, counts, [0] * 60, [1000 * count for count in counts]),
        received=received,
        sent=sent,
        **labels,
    )


def ask(index, *by, between=EVER, **labels):
    return query.answer(index, query.Question(*between, labels, by))


def total(target, figure="calls", **labels):
    """`None` while the index cannot answer."""
    try:
        with closing(Target(target).index()) as index:
            return sum(row[figure] for row in ask(index, **labels))
    except HistoryError:
        return None


def history(command, target, *arguments):
    result = cli("history", command, "--history", target, *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout) if "--json" in arguments else result.stdout
