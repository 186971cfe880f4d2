"""The JSON behind the page. Only the page's own script relies on it."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from forkmeter_collector import _nodes
from forkmeter_collector._activity import LastMinute, last_minute
from forkmeter_collector._errors import SegmentError
from forkmeter_collector._grouping import Label, group, lately_used
from forkmeter_collector._health import degradations
from forkmeter_collector._limits import BREAKER_STATES, breakers
from forkmeter_collector._reader import Reader
from forkmeter_collector._staffing import is_down
from forkmeter_collector._values import Snapshot
from forkmeter_exporter._page.lately import Lately
from forkmeter_exporter._reports.workers import workers_json
from forkmeter_exporter._sentinel.api import Query

# What keeps the page quick whatever the app has. The rest is counted, and reached by the filter.
MOST_ROWS = 200
_MOST_CALLS = 10  # of one worker

_Key = tuple[str, str | None]  # a context, and a resource or None for the entrance


def _figures(minute: LastMinute, lately: Lately) -> dict[str, Any]:
    return {
        "calls": minute.finished,
        "errors": minute.failed,
        "blocked": minute.blocked,
        "average_ms": minute.microseconds / minute.finished / 1000 if minute.finished else None,
        **lately.percentiles(minute.series)._asdict(),
        "in_flight": minute.in_flight,
        "oldest_seconds": minute.oldest_seconds,
    }


def _urgency(minute: LastMinute) -> tuple[bool, bool, int]:
    """Stuck first, then failing or refused, then busy."""
    return (
        (minute.oldest_seconds or 0) >= 1,
        bool(minute.failed or minute.blocked),
        minute.passed + minute.blocked,
    )


def _with_ancestors(wanted: Iterable[_Key], parents: dict[_Key, _Key]) -> set[_Key]:
    shown: set[_Key] = set()
    for key in wanted:
        if len(shown) >= MOST_ROWS:
            break
        while key not in shown:
            shown.add(key)
            key = parents.get(key, key)
    return shown


def _tree(
    reader: Reader, snapshot: Snapshot, recent: Snapshot, lately: Lately, text: str
) -> dict[str, object]:
    nodes = defaultdict(LastMinute, last_minute(group(recent, "context", "resource")))
    shape = [(depth, (context, resource)) for depth, context, resource in _nodes.tree_shape(snapshot)]
    parents, path = {}, list[_Key]()
    for depth, key in shape:
        path[depth:] = [key]
        if depth:
            parents[key] = path[-2]
    matching = [key for key in parents if text.casefold() in str(key[1]).casefold()]
    if len(matching) > MOST_ROWS // 2:
        matching.sort(key=lambda key: _urgency(nodes[key]), reverse=True)
    shown = _with_ancestors(matching, parents)
    # An entrance adds up its children.
    tops = {key for key, (_, resource) in parents.items() if resource is None}
    entrances = group(recent, "context", where=lambda series: (series.context, series.resource) in tops)
    nodes |= {(context, None): minute for (context,), minute in last_minute(entrances).items()}
    rows = [(depth, key) for depth, key in shape if key in shown][: 2 * MOST_ROWS]
    minutes = reader.sum_seconds(nodes[key].series for _, key in rows)
    return {
        "hidden": len(set(matching).difference(key for _, key in rows)),
        "rows": [
            {"depth": depth, "context": key[0], "resource": key[1], **_figures(nodes[key], lately)}
            | {
                "seconds": {
                    name: [getattr(each, name) for each in minute]
                    for name in ("finished", "failed", "blocked")
                }
            }
            for (depth, key), minute in zip(rows, minutes, strict=True)
        ],
    }


def _split(snapshot: Snapshot, lately: Lately, resource: str, label: Label) -> dict[str, object]:
    parts = last_minute(group(snapshot, label, where=lambda series: series.resource == resource))
    names = sorted(parts, key=lambda key: _urgency(parts[key]), reverse=True)
    rows = [{"name": key[0], **_figures(parts[key], lately)} for key in names[: MOST_ROWS // 4]]
    return {"hidden": len(names) - len(rows), "rows": rows}


def _rules(snapshot: Snapshot) -> dict[str, object]:
    states = defaultdict(list)
    for resource, number, state in breakers(snapshot):
        states[number].append({"resource": resource, "state": BREAKER_STATES[state]})
    rows: list[dict[str, Any]] = [
        {
            "kind": kind,
            "source": content.source,
            "rule": rule,
            "breakers": states[number] if kind == "degrade" else [],
        }
        for kind, content in snapshot.rules.items()
        for number, rule in enumerate(content.rules or (), 1)
    ]
    rows.sort(key=lambda row: all(each["state"] == "closed" for each in row["breakers"]))
    return {"hidden": max(len(rows) - MOST_ROWS, 0), "rows": rows[:MOST_ROWS]}


def page_data(query: Query) -> dict[str, object]:
    """Everything on the page, from one reading."""
    names = query.apps.names()
    answer: dict[str, object] = {"apps": names, "host": query.history and query.history.host}
    if not (app := query.get("app") or next(iter(names), None)):
        return answer
    try:
        reader = Reader(query.apps.choose(app))
        snapshot = reader.snapshot(windows=True)
        recent, lately = lately_used(snapshot), Lately(snapshot)
        tree = _tree(reader, snapshot, recent, lately, query.get("filter") or "")
    except SegmentError as error:
        return answer | {"app": app, "trouble": str(error)}
    if resource := query.get("resource"):
        answer["origins"] = _split(snapshot, lately, resource, "origin")
        answer["codes"] = _split(snapshot, lately, resource, "request_code")
    inbound = last_minute(group(recent, where=lambda series: series.inbound))
    workers = [each | {"calls": each["calls"][:_MOST_CALLS]} for each in workers_json(snapshot)]
    return answer | {
        "app": app,
        "series": len(snapshot.series),
        "switched_on": snapshot.switched_on,
        "down": is_down(snapshot),
        "degraded": [reason.fault for reason in degradations(snapshot)],
        "inbound": _figures(inbound.get((), LastMinute()), lately),
        "percentile_seconds": lately.seconds,
        "tree": tree,
        "workers": {"hidden": max(len(workers) - MOST_ROWS, 0), "rows": workers[:MOST_ROWS]},
        "rules": _rules(snapshot),
    }
