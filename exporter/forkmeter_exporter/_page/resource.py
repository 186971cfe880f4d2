"""Why one endpoint or dependency is as it is."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice

from forkmeter_collector import _durations
from forkmeter_collector._breakdown import Branch, Key, Rows, Totals, breakdown
from forkmeter_collector._reader import Reader
from forkmeter_collector._recent import steps as stepped
from forkmeter_collector._recent.figures import Figures, Place
from forkmeter_collector._recent.recorder import Recent
from forkmeter_collector._recent.steps import Step
from forkmeter_exporter._page.overview import MOST_ROWS, Tables, place_of, split_table
from forkmeter_exporter._page.periods import Json, Period
from forkmeter_exporter._page.status import troubles_of

_MOST_BARS = 48
_MANY_CALLS = 10  # for each call of the parent


def _distribution(figures: Figures) -> list[Json]:
    """Each bar is wider than the last by the same factor."""
    counts = _durations.unpack(figures.durations)
    counts.pop(_durations.UNKNOWN, None)
    if not counts:
        return []
    width = 2 ** ((max(counts) - min(counts)) // _MOST_BARS).bit_length()
    bars = Counter[int]()
    for bucket, calls in counts.items():
        bars[bucket // width] += calls
    return [
        {
            "from_ms": _durations.end_of(bar * width - 1) * 1000,
            "to_ms": _durations.end_of((bar + 1) * width - 1) * 1000,
            "calls": bars[bar],
        }
        for bar in range(min(bars), max(bars) + 1)
    ]


def _branch(recent: Recent, depth: int, branch: Branch, requests: Totals) -> Json:
    totals, place = branch.totals, place_of(branch.resource, recent)
    is_timed = totals.calls and not branch.is_recursive
    return place._asdict() | {
        "depth": depth,
        "calls_each": totals.calls / requests.calls,
        "ms_each": 1000 * totals.seconds / requests.calls if is_timed else None,
        "share": totals.seconds / requests.seconds if is_timed and requests.seconds else None,
        "errors": totals.errors,
        "is_repeated": (branch.calls_per_parent or 0) >= _MANY_CALLS and not branch.is_recursive,
        "troubles": troubles_of(recent, place),
    }


def _breakdown(recent: Recent, rows: Rows, endpoint: str) -> Json | None:
    if not (requests := rows.get(Key(endpoint), Totals())).calls:
        return None
    [root] = breakdown({key: totals for key, totals in rows.items() if key.endpoint == endpoint})
    branches = list(root.walk())
    return {
        "requests": requests.calls,
        "ms_each": 1000 * requests.seconds / requests.calls,
        "own_ms_each": 1000 * requests.own_seconds / requests.calls,
        "own_share": requests.own_seconds / requests.seconds if requests.seconds else None,
        "rows": [_branch(recent, depth, branch, requests) for depth, branch in islice(branches, MOST_ROWS)],
        "hidden": max(len(branches) - MOST_ROWS, 0),
    }


def _users(recent: Recent, rows: Rows, resource: str) -> Json:
    """The endpoints that call it, those that wait longest for it first."""
    uses = defaultdict[str, list[Totals]](list)
    for key, totals in rows.items():
        if key.resource == resource and key.parent != resource:
            uses[key.endpoint].append(totals)
    sums = {endpoint: Totals._make(map(sum, zip(*parts, strict=True))) for endpoint, parts in uses.items()}

    def row(endpoint: str) -> Json:
        totals, requests = sums[endpoint], rows.get(Key(endpoint), Totals())
        return {
            "resource": endpoint,
            "calls": totals.calls,
            "errors": totals.errors,
            "calls_each": totals.calls / requests.calls if requests.calls else None,
            "ms_each": 1000 * totals.seconds / requests.calls if requests.calls else None,
            "share": totals.seconds / requests.seconds if requests.seconds else None,
            "troubles": troubles_of(recent, Place(endpoint, True)),
        }

    endpoints = sorted(sums, key=lambda endpoint: -sums[endpoint].seconds)
    return {"rows": list(map(row, endpoints[:MOST_ROWS])), "hidden": max(len(endpoints) - MOST_ROWS, 0)}


def resource_json(recent: Recent, period: Period, steps: Sequence[Step], place: Place) -> Json:
    """History has no breakdown, distribution or codes, so those are of `steps`."""
    name = place.resource
    figures = stepped.of_place(steps, place, lambda caller: None).get(None, Figures())
    rows: Rows = stepped.rows_in(steps, lambda key: name in (key.endpoint, key.resource) or not key.resource)
    is_of_all_time = not any(name in (key.endpoint, key.resource) for key in rows)
    if is_of_all_time:
        rows = Reader(recent.now.app).breakdown()
    codes = sorted(figures.codes, key=lambda each: -each[1])
    return {
        "is_known": place in recent.places,
        "row": Tables(recent, period, "", "").row(place),
        "points": period.points(place),
        "origins": split_table(period.split(place, "origin"), period.seconds),
        "methods": split_table(period.split(place, "request_code"), period.seconds),
        "details_seconds": stepped.seconds_in(steps),
        "distribution": _distribution(figures),
        "codes": [{"code": code, "calls": calls} for code, calls in codes[:MOST_ROWS]],
        "abandoned": figures.abandoned,
        "breakdown": _breakdown(recent, rows, name) if place.inbound else None,
        "users": _users(recent, rows, name),
        "rows_are_of_all_time": is_of_all_time,
    }
