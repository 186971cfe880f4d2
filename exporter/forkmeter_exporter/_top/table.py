"""Columns, and how figures are written in them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from forkmeter_collector._tally import SHORTEST_SECONDS
from forkmeter_exporter._text import printable

Row = dict[str, Any]


def per_second(count: int, seconds: float) -> float:
    return round(count / seconds, 3) if seconds else 0.0


def percent(share: float) -> str:
    return f"{share:.0%}"


def short(number: float) -> str:
    for prefix in ("", "k", "M", "G", "T"):
        if number < 999.5:
            return f"{number:.3g}{prefix}" if number >= 1 else f"{round(number, 2):g}"
        number /= 1000
    return f"{number:.0f}P"


def span(seconds: float) -> str:
    for unit, length in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{short(seconds / length)}{unit}"
    return f"{short(seconds)}s" if seconds >= 0.9995 else f"{short(seconds * 1000)}ms"


def duration(ms: float) -> str:
    if ms < SHORTEST_SECONDS * 1000:
        return "<1us"
    return f"{short(ms * 1000)}us" if ms < 0.9995 else span(ms / 1000)


class Column(NamedTuple):
    key: str
    heading: str
    show: Callable[[Any], str] | None = None  # None for a name
    is_minor: bool = False  # it gives way on a narrow screen

    def cell(self, row: Row) -> str:
        if (value := row[self.key]) in (None, ""):
            return "-"
        depth = row.get("depth", 0) if self.key == "resource" else 0
        return self.show(value) if self.show else "  " * min(depth, 20) + printable(value)
