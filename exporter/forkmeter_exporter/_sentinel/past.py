"""The HTTP commands that reach into the past: `/history`, and Sentinel's `/metric`."""

import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, groupby

from forkmeter_collector._documents import MINUTE
from forkmeter_collector._errors import NoSegmentError
from forkmeter_collector._grouping import Groups
from forkmeter_collector._reader import Reader
from forkmeter_collector._values import PAST_SECONDS, Ring
from forkmeter_collector._workers import machine_usage
from forkmeter_exporter._history import query as questions
from forkmeter_exporter._history.parts import Index, Selection
from forkmeter_exporter._sentinel.api import CommandError, Query, command
from forkmeter_exporter._text import printable

_INBOUND_TOTAL = "__total_inbound_traffic__"
_USUAL_LINES, _MOST_LINES, _MOST_LINES_IN_A_RANGE = 6000, 12_000, 100_000
_PATIENCE_SECONDS = 50

# Half of the server's threads, so that a slow index leaves the others for scrapes.
_readers = threading.Semaphore(2)

# A resource, whether it is inbound, a second, and that second's counts.
_Counted = tuple[str, bool, int, Sequence[int]]


@contextmanager
def history_index(query: Query) -> Iterator[Index]:
    if query.history is None:
        raise CommandError("This collector keeps no history; start it with --history", 404)
    if not _readers.acquire(blocking=False):
        raise CommandError("Two history queries are running already; try again shortly", 503)
    try:
        with closing(query.history.target.index(_PATIENCE_SECONDS)) as index:
            yield index
    finally:
        _readers.release()


@command("history", "Sums from since= to until=, grouped by=, as `forkmeter history query` gives them")
def _history(query: Query) -> object:
    with history_index(query) as index:
        if (since := query.get("since")) is None:
            raise CommandError("Invalid parameter: since is missing; try since=10m")
        known = ("since", "until", "by", *questions.FILTERS)
        if unknown := [name for name in query.parameters if name not in known]:
            raise CommandError(f"Invalid parameter: {unknown[0]!r:.40}; there are {', '.join(known)}")
        labels = {name: query.parameters[name] for name in questions.FILTERS if name in query.parameters}
        try:
            between = questions.time_range(since, query.get("until"), time.time())
            by = questions.groupings([query.parameters.get("by", "resource")])
            return questions.answer(index, questions.Question(*between, labels, by))
        except questions.QuestionError as error:
            raise CommandError(f"Invalid parameter: {error}") from None


def _number(query: Query, name: str) -> int | None:
    text = query.get(name)
    if text is not None and not (text.isascii() and text.isdigit() and len(text) < 19):
        raise CommandError(f"Command server error: {name} must be a whole number", 500)
    return None if text is None else int(text)


def _line(second: int, resource: str, figures: Sequence[int]) -> str:
    passed, blocked, finished, failed, microseconds = figures
    average_ms = microseconds // finished // 1000 if finished else 0
    name = printable(resource).replace("|", "_")
    return f"{second * 1000}|{name}|{passed}|{blocked}|{finished}|{failed}|{average_ms}|0|0|0\n"


def _lines_by_second(
    counted: Iterable[_Counted], first: int, end: int, identity: str | None
) -> Iterator[list[str]]:
    wanted = [
        ((second, name), counts)
        for resource, inbound, second, counts in counted
        if first <= second < end and any(counts)
        for name in (resource, *[_INBOUND_TOTAL] * inbound)
        if identity in (None, name)
    ]
    groups = Groups([key for key, _ in wanted], [counts for _, counts in wanted])
    sums = sorted(zip(groups.keys, groups.sums(tuple), strict=True))
    for second, rows in groupby(sums, lambda row: row[0][0]):
        yield [_line(second, name, figures) for (_, name), figures in rows]


def _from_history(query: Query, app: str, first: int, end: int, identity: str | None) -> Iterator[list[str]]:
    if query.history is None or first >= end:
        return
    labels = {"host": query.history.host, "app": app}
    if identity not in (None, _INBOUND_TOTAL):
        labels["resource"] = str(identity)
    with history_index(query) as index:
        documents = (each.document for each in index.scan(Selection(first - first % MINUTE, end, labels)))
        for _, minute in groupby(documents, lambda document: document.start):
            counted = (
                (each.resource, each.inbound, second, counts)
                for each in minute
                for second, counts in enumerate(zip(*each.seconds.columns, strict=True), each.start)
            )
            yield from _lines_by_second(counted, first, end, identity)


def _read_rings(query: Query, first: int) -> tuple[str, int, int, Sequence[Ring]]:
    """The app, the present second, the rings' first, and what they have. History outlasts a segment."""
    try:
        readings = [part.read_seconds(first, first) for part in Reader(query.app).parts()]
    except NoSegmentError:
        if query.history is None or (app := query.get("app") or next(iter(query.apps.names()), None)) is None:
            raise
        return app, int(time.time()), int(time.time()), []
    # During an upgrade there are two segments, and a second may end between their readings.
    presents = [now for now, _ in readings]
    return (
        query.app,
        min(presents),
        max(presents) - PAST_SECONDS,
        [row for _, rows in readings for row in rows],
    )


@command("metric", "Each finished second from startTime=, to endTime= or for maxLines=")
def _metric(query: Query) -> str:
    start, end, identity = _number(query, "startTime"), _number(query, "endTime"), query.get("identity")
    if start is None:
        return ""
    first = start // 1000
    app, now, rings_from, rows = _read_rings(query, first)
    if end is None:
        most, until, only = min(_number(query, "maxLines") or _USUAL_LINES, _MOST_LINES), now, None
    else:
        most, until, only = _MOST_LINES_IN_A_RANGE, end // 1000 + 1, identity
    recent = ((each.resource, each.inbound, *second) for each in rows for second in each.seconds)
    lines: list[str] = []
    for second in chain(
        _from_history(query, app, first, min(until, rings_from), only),
        _lines_by_second(recent, first, until, only),
    ):
        if len(lines) >= most:
            break
        lines += second
    if identity is None:
        for name, value in zip(("__system_load__", "__cpu_usage__"), machine_usage(), strict=True):
            lines += [_line(now, name, (int(value * 10_000), 0, 0, 0, 0))] * (value > 0)
    return "".join(lines)
