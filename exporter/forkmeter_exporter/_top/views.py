"""The tables of `forkmeter top`, as rows of values and as cells of text."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from forkmeter_collector._activity import Activity, activity_by
from forkmeter_collector._grouping import Label
from forkmeter_collector._nodes import tree_shape
from forkmeter_exporter._reports.workers import workers_json
from forkmeter_exporter._top.breakdown import breakdown_rows
from forkmeter_exporter._top.head import app_row
from forkmeter_exporter._top.table import Column, Row, duration, percent, short, span
from forkmeter_exporter._top.window import Window

_RESOURCE, _ORIGIN, _CODE = (
    Column("resource", "resource"),
    Column("origin", "origin"),
    Column("request_code", "code"),
)
_RATE, _ERRORS, _ABANDONED, _BLOCKED = (
    Column("calls_per_second", "rate", short),
    Column("errors_per_second", "err/s", short),
    Column("abandoned_per_second", "abn/s", short),
    Column("blocked_per_second", "blk/s", short),
)
_P50, _P95, _P99 = (Column(f"{name}_ms", name, duration) for name in ("p50", "p95", "p99"))
_FIGURES = (
    *(_RATE, _ERRORS, _ABANDONED, _BLOCKED, _P50, _P95, _P99),
    Column("received_per_second", "in/s", short, is_minor=True),
    Column("sent_per_second", "out/s", short, is_minor=True),
    Column("in_flight", "now", short),
    Column("oldest_seconds", "oldest", span),
    Column("calls", "calls", short),
)

_Rows = Callable[[Window], list[Row]]


def _grouped(*names: Label) -> _Rows:
    def rows(window: Window) -> list[Row]:
        groups = activity_by(window.before, window.after, *names)
        return [
            dict[str, Any](zip(names, key, strict=True)) | figures._asdict()
            for key, figures in sorted(groups.items())
            if key[0]
        ]

    return rows


def _tree(window: Window) -> list[Row]:
    nodes = activity_by(window.before, window.after, "context", "resource")
    return [
        {"context": context, "resource": resource or context, "depth": depth}
        | (
            nodes.get((context, resource), Activity())._asdict()
            if resource
            else dict.fromkeys(Activity._fields)
        )
        for depth, context, resource in tree_shape(window.after)
    ]


def _workers(window: Window) -> list[Row]:
    idle = dict.fromkeys(("age_seconds", "resource", "inbound", "origin", "request_code", "context"))
    return [
        {name: value for name, value in worker.items() if name != "calls"} | call
        for worker in workers_json(window.after)
        for call in worker["calls"] or [idle]
    ]


class View(NamedTuple):
    key: str
    columns: Sequence[Column]
    rows: _Rows
    sort: str | None  # the key of the usual column; None if the order is fixed

    def cells(self, rows: Sequence[Row]) -> list[list[str]]:
        return [[column.cell(row) for column in self.columns] for row in rows]


VIEWS = {
    "resources": View("r", (_RESOURCE, *_FIGURES), _grouped("resource"), "calls_per_second"),
    "tree": View("t", (_RESOURCE, *_FIGURES), _tree, None),
    "origins": View("o", (_ORIGIN, _RESOURCE, *_FIGURES), _grouped("origin", "resource"), "calls_per_second"),
    "codes": View(
        "c", (_CODE, _RESOURCE, *_FIGURES), _grouped("request_code", "resource"), "calls_per_second"
    ),
    "workers": View(
        "w",
        (
            *(_RESOURCE, _ORIGIN, _CODE),
            Column("age_seconds", "age", span),
            Column("lane", "lane", str),
            Column("pid", "pid", str),
            Column("in_flight", "now", short),
            Column("cpu_seconds", "cpu", span),
            Column("resident_bytes", "memory", short),
        ),
        _workers,
        "age_seconds",
    ),
    "breakdown": View(
        "b",
        (
            _RESOURCE,
            Column("share", "share", percent),
            Column("ms_per_request", "time/req", duration),
            Column("calls_per_request", "calls/req", short),
            *(_RATE, _ERRORS, _ABANDONED),
            *(_P50._replace(is_minor=True), _P95._replace(is_minor=True), _P99),
            Column("note", "note"),
        ),
        breakdown_rows,
        None,
    ),
    "app": View(
        "a",
        (
            Column("state", "state"),
            Column("utilisation", "busy", percent),
            Column("queue_p95_ms", "queue", duration),
            Column("listen_backlog", "backlog", short),
            *(_RATE, _ERRORS, _ABANDONED, _BLOCKED, _P50, _P95, _P99),
        ),
        lambda window: [app_row(window)],
        None,
    ),
}


def rows_of(view: View, window: Window, sort: Column | None, endpoint: str | None) -> list[Row]:
    """Only the breakdown's rows belong to an endpoint."""
    rows = [row for row in view.rows(window) if endpoint is None or row.get("endpoint", endpoint) == endpoint]
    return _in_order(rows, sort)


def _in_order(rows: list[Row], column: Column | None) -> list[Row]:
    """Names from A, and numbers from the largest."""
    if column is None:
        return rows
    if column.show is None:
        return sorted(rows, key=lambda row: row[column.key] or "")
    return sorted(rows, key=lambda row: 1 if row[column.key] is None else -row[column.key])


def plain_frame(view: View, rows: list[Row]) -> str:
    lines = [[column.heading for column in view.columns], *view.cells(rows)]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    return "".join(
        "  ".join(
            cell.rjust(width) if column.show else cell.ljust(width)
            for cell, width, column in zip(line, widths, view.columns, strict=True)
        ).rstrip()
        + "\n"
        for line in lines
    )
