"""The tables of `forkmeter top`, as rows of values and as cells of text."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from forkmeter_collector._activity import Activity, activity_by
from forkmeter_collector._grouping import Label
from forkmeter_collector._health import degradations
from forkmeter_collector._nodes import tree_shape
from forkmeter_collector._percentiles import PERCENTS
from forkmeter_collector._running import oldest_calls
from forkmeter_collector._staffing import count_workers, is_down
from forkmeter_collector._tally import SHORTEST_SECONDS
from forkmeter_collector._values import Snapshot
from forkmeter_exporter._reports.workers import workers_json
from forkmeter_exporter._text import printable

Row = dict[str, Any]


def _short(number: float) -> str:
    for prefix in ("", "k", "M", "G", "T"):
        if number < 999.5:
            return f"{number:.3g}{prefix}" if number >= 1 else f"{round(number, 2):g}"
        number /= 1000
    return f"{number:.0f}P"


def _span(seconds: float) -> str:
    for unit, length in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{_short(seconds / length)}{unit}"
    return f"{_short(seconds)}s" if seconds >= 0.9995 else f"{_short(seconds * 1000)}ms"


def _percentile(ms: float) -> str:
    if ms < SHORTEST_SECONDS * 1000:
        return "<1us"
    return f"{_short(ms * 1000)}us" if ms < 0.9995 else _span(ms / 1000)


class Column(NamedTuple):
    key: str
    heading: str
    show: Callable[[Any], str] | None = None  # None for a name

    def cell(self, row: Row) -> str:
        if (value := row[self.key]) in (None, ""):
            return "-"
        return self.show(value) if self.show else "  " * min(row.get("depth", 0), 20) + printable(value)


_RESOURCE, _ORIGIN, _CODE = (
    Column("resource", "resource"),
    Column("origin", "origin"),
    Column("request_code", "code"),
)
_FIGURES = (
    Column("calls_per_second", "rate", _short),
    Column("errors_per_second", "err/s", _short),
    Column("blocked_per_second", "blk/s", _short),
    *(Column(f"p{percent}_ms", f"p{percent}", _percentile) for percent in PERCENTS),
    Column("received_per_second", "in/s", _short),
    Column("sent_per_second", "out/s", _short),
    Column("in_flight", "now", _short),
    Column("oldest_seconds", "oldest", _span),
    Column("calls", "calls", _short),
)

_Rows = Callable[[Snapshot, Snapshot], list[Row]]


def _grouped(*names: Label) -> _Rows:
    def rows(before: Snapshot, after: Snapshot) -> list[Row]:
        groups = activity_by(before, after, *names)
        return [
            dict[str, Any](zip(names, key, strict=True)) | figures._asdict()
            for key, figures in sorted(groups.items())
            if key[0]
        ]

    return rows


def _tree(before: Snapshot, after: Snapshot) -> list[Row]:
    nodes = activity_by(before, after, "context", "resource")
    return [
        {"context": context, "resource": resource or context, "depth": depth}
        | (
            nodes.get((context, resource), Activity())._asdict()
            if resource
            else dict.fromkeys(Activity._fields)
        )
        for depth, context, resource in tree_shape(after)
    ]


def _workers(before: Snapshot, after: Snapshot) -> list[Row]:
    idle = dict.fromkeys(("age_seconds", "resource", "inbound", "origin", "request_code", "context"))
    return [
        {name: value for name, value in worker.items() if name != "calls"} | call
        for worker in workers_json(after)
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
            Column("age_seconds", "age", _span),
            Column("lane", "lane", str),
            Column("pid", "pid", str),
            Column("in_flight", "now", _short),
            Column("cpu_seconds", "cpu", _span),
            Column("resident_bytes", "memory", _short),
        ),
        _workers,
        "age_seconds",
    ),
}


def in_order(rows: list[Row], column: Column | None) -> list[Row]:
    """Names from A, and numbers from the largest."""
    if column is None:
        return rows
    if column.show is None:
        return sorted(rows, key=lambda row: row[column.key] or "")
    return sorted(rows, key=lambda row: 1 if row[column.key] is None else -row[column.key])


def summary(before: Snapshot, after: Snapshot) -> str:
    in_flight = f"{sum(lane.in_flight for lane in after.lanes)} in flight"
    if ages := oldest_calls(after):
        in_flight += f" (oldest {_span(max(ages.values()))})"
    state = "" if after.switched_on else " SWITCHED OFF,"
    if is_down(after):
        state += " DOWN,"
    if lasting := degradations(after):
        state += f" DEGRADED ({', '.join(reason.name for reason in lasting)}; see forkmeter doctor),"
    window = (after.now_ms - before.now_ms) / 1000
    return f"{after.app}:{state} {count_workers(after)} workers, {in_flight}; figures over {window:.1f} s"


def plain_frame(view: View, rows: list[Row]) -> str:
    lines = [[column.heading for column in view.columns], *view.cells(rows)]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    return "".join(
        "  ".join(
            cell.rjust(width) if column.show else cell.ljust(width)
            for cell, width, column in zip(line, widths, view.columns, strict=True)
        )
        + "\n"
        for line in lines
    )
