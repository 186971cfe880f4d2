"""Where each endpoint's time went within the window, as rows of a tree."""

from collections.abc import Iterator

from forkmeter_collector._breakdown import OUTSIDE, Branch, Key, Totals, breakdown
from forkmeter_collector._recent.figures import Figures, Place
from forkmeter_collector._recent.steps import by_place, rows_in, seconds_in
from forkmeter_collector._values import OVERFLOW
from forkmeter_exporter._reports.breakdown import notes_on
from forkmeter_exporter._top.table import Row, per_second
from forkmeter_exporter._top.window import Window

_BLANK = dict.fromkeys(
    (
        *("endpoint", "resource", "depth", "calls_per_second", "errors_per_second", "abandoned_per_second"),
        *("calls_per_request", "ms_per_request", "share", "p50_ms", "p95_ms", "p99_ms", "note"),
    )
)


def _rows_of(root: Branch, figures: Figures | None, seconds: float) -> Iterator[Row]:
    requests = root.totals

    def row(resource: str, depth: int, spent: float | None) -> Row:
        place = _BLANK | {"endpoint": root.resource, "resource": resource, "depth": depth}
        if spent is None or not requests.calls:
            return place
        share = spent / requests.seconds if requests.seconds else None
        return place | {"ms_per_request": spent * 1000 / requests.calls, "share": share}

    def rates(totals: Totals) -> Row:
        return {
            "calls_per_second": per_second(totals.calls, seconds),
            "errors_per_second": per_second(totals.errors, seconds),
        }

    if root.resource == OUTSIDE:
        yield row("(outside any request)", 0, None)
    else:
        top = row(root.resource, 0, requests.seconds) | rates(requests)
        if figures:
            p50, p95, p99, _ = figures.percentiles
            top |= {"p50_ms": p50, "p95_ms": p95, "p99_ms": p99}
            top["abandoned_per_second"] = per_second(figures.abandoned, seconds)
        yield top
    for depth, branch in root.walk(1):
        totals = branch.totals
        inner = row(
            branch.resource, depth, totals.seconds if totals.calls and not branch.is_recursive else None
        )
        if totals.calls:
            inner |= rates(totals)
            inner["calls_per_request"] = totals.calls / requests.calls if requests.calls else None
        yield inner | {"note": "; ".join(notes_on(branch)) or None}
    if requests.calls:
        yield row("(own time)", 1, requests.own_seconds)


def breakdown_rows(window: Window) -> list[Row]:
    # Series and rows overflow apart, so theirs are other calls.
    places = {place: each for place, each in by_place(window.steps).items() if place.resource != OVERFLOW}
    # Only finished calls have rows, and an endpoint whose requests are all killed must show too.
    killed = {
        Key(place.resource): Totals() for place, each in places.items() if place.inbound and each.abandoned
    }
    seconds = seconds_in(window.steps)
    return [
        row
        for root in breakdown(killed | rows_in(window.steps))
        for row in _rows_of(root, places.get(Place(root.resource, True)), seconds)
    ]
