"""The JSON behind the page. Only the page's own script relies on it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from forkmeter import _native
from forkmeter._errors import SegmentError
from forkmeter._segment import files
from forkmeter_collector import _nodes
from forkmeter_collector._limits import BREAKER_STATES, breakers
from forkmeter_collector._running import oldest_calls
from forkmeter_collector._snapshot import Snapshot, snapshot_of
from forkmeter_exporter._reports.workers import workers_json
from forkmeter_exporter._sentinel.api import Query

# What keeps the page quick whatever the app has. The rest is counted, and reached by the filter.
MOST_ROWS = 200
_MOST_CALLS = 10  # of one worker

_Key = tuple[str, str | None]  # a context, and a resource or None for the entrance
_Series = Sequence[_native.Series]


def _figures(group: _Series, ages: dict[int, float]) -> dict[str, Any]:
    """Over the last minute."""
    _, blocked, calls, errors, microseconds = map(
        sum, zip((0,) * 5, *(each.minute or () for each in group), strict=True)
    )
    return {
        "calls": calls,
        "errors": errors,
        "blocked": blocked,
        "average_ms": microseconds / calls / 1000 if calls else None,
        "in_flight": sum(each.in_flight for each in group),
        "oldest_seconds": max((ages[each.ordinal] for each in group if each.ordinal in ages), default=None),
    }


def _urgency(group: _Series, ages: dict[int, float]) -> tuple[bool, bool, int]:
    """Stuck first, then failing or refused, then busy."""
    is_stuck = is_failing = False
    calls = 0
    for each in group:
        passed, blocked, _, failed, _ = each.minute or (0,) * 5
        is_stuck |= ages.get(each.ordinal, 0) >= 1
        is_failing |= bool(failed or blocked)
        calls += passed + blocked
    return is_stuck, is_failing, calls


def _with_ancestors(wanted: Iterable[_Key], parents: dict[_Key, _Key]) -> set[_Key]:
    shown: set[_Key] = set()
    for key in wanted:
        if len(shown) >= MOST_ROWS:
            break
        while key not in shown:
            shown.add(key)
            key = parents.get(key, key)
    return shown


def _tree(segment: _native.Segment, snapshot: Snapshot, text: str) -> dict[str, object]:
    groups: defaultdict[_Key, list[_native.Series]] = defaultdict(list)
    for series in snapshot.series:
        groups[series.context, series.resource].append(series)
    shape = [(depth, (context, resource)) for depth, context, resource in _nodes.tree_shape(snapshot)]
    parents, path = {}, list[_Key]()
    for depth, key in shape:
        path[depth:] = [key]
        if depth:
            parents[key] = path[-2]
    ages = oldest_calls(snapshot)
    matching = [key for key in parents if text.casefold() in str(key[1]).casefold()]
    if len(matching) > MOST_ROWS // 2:
        matching.sort(key=lambda key: _urgency(groups[key], ages), reverse=True)
    shown = _with_ancestors(matching, parents)
    for key, parent in parents.items():
        if parent[1] is None:  # an entrance adds up its children
            groups[parent] += groups[key]
    rows = [(depth, key) for depth, key in shape if key in shown][: 2 * MOST_ROWS]
    minutes = segment.sum_seconds(tuple(tuple(series.ordinal for series in groups[key]) for _, key in rows))
    return {
        "hidden": len(set(matching).difference(key for _, key in rows)),
        "rows": [
            {"depth": depth, "context": key[0], "resource": key[1], **_figures(groups[key], ages)}
            | {
                "seconds": {
                    name: [getattr(each, name) for each in minute]
                    for name in ("finished", "failed", "blocked")
                }
            }
            for (depth, key), minute in zip(rows, minutes, strict=True)
        ],
    }


def _split(snapshot: Snapshot, resource: str, label: Callable[[_native.Series], str]) -> dict[str, object]:
    groups, ages = defaultdict(list), oldest_calls(snapshot)
    for series in snapshot.series:
        if series.resource == resource:
            groups[label(series)].append(series)
    names = sorted(groups, key=lambda name: _urgency(groups[name], ages), reverse=True)
    rows = [{"name": name, **_figures(groups[name], ages)} for name in names[: MOST_ROWS // 4]]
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
        segment = files.map_for_reading(query.apps.choose(app))
        snapshot = snapshot_of(app, segment, windows=True)
        tree = _tree(segment, snapshot, query.get("filter") or "")
    except SegmentError as error:
        return answer | {"app": app, "trouble": str(error)}
    if resource := query.get("resource"):
        answer["origins"] = _split(snapshot, resource, lambda series: series.origin)
        answer["codes"] = _split(snapshot, resource, lambda series: series.request_code)
    workers = [each | {"calls": each["calls"][:_MOST_CALLS]} for each in workers_json(snapshot)]
    return answer | {
        "app": app,
        "series": len(snapshot.series),
        "switched_on": snapshot.switched_on,
        "inbound": _figures([each for each in snapshot.series if each.inbound], oldest_calls(snapshot)),
        "tree": tree,
        "workers": {"hidden": max(len(workers) - MOST_ROWS, 0), "rows": workers[:MOST_ROWS]},
        "rules": _rules(snapshot),
    }
