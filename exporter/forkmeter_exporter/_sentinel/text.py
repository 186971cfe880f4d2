"""Nodes as the text that Sentinel prints, with users' names kept as plain text."""

from collections.abc import Iterable, Mapping
from decimal import Decimal

from forkmeter_collector._nodes import Figures, TreeNode
from forkmeter_exporter._text import printable, table

_ENTRANCE = "EntranceNode: "
_LEGEND = (
    "t:threadNum  pq:passQps  bq:blockQps  tq:totalQps  rt:averageRt  prq: passRequestQps "
    "1mp:1m-pass 1mb:1m-block 1mt:1m-total"
)

# Each column's heading and least width; 0 is as wide as the names.
_ORIGIN_COLUMNS = {
    "idx": 4, "origin": 0, "threadNum": 10, "passQps": 10, "blockQps": 11, "totalQps": 9, "aRt": 6,
    "1m-pass": 10, "1m-block": 11, "1m-total": 9,
}  # fmt: skip
_CLUSTER_COLUMNS = {
    "idx": 4, "id": 0, "thread": 10, "pass": 10, "blocked": 10, "success": 11, "total": 9, "aRt": 6,
    "1m-pass": 10, "1m-block": 11, "1m-all": 9, "exception": 11,
}  # fmt: skip


def _tree_name(name: str) -> str:
    """A name that cannot pass for a deeper node, an entrance or a set of figures."""
    name = printable(name).replace("(t:", r"\x28t:")
    return f"\\x{ord(name[0]):02x}{name[1:]}" if name.startswith(("-", _ENTRANCE.strip())) else name


def _double(value: float) -> str:
    """As Java prints a double, after rounding to three decimals."""
    text = repr(round(float(value), 3))
    if value < 1e7:
        return text
    first, *rest = Decimal(text).normalize().as_tuple().digits
    return f"{first}.{''.join(map(str, rest)) or 0}E{Decimal(text).adjusted()}"


def tree_lines(root: TreeNode) -> str:
    return "".join(
        f"{'-' * depth}{_ENTRANCE if is_entrance else ''}{_tree_name(name)}"
        f"(t:{f.in_flight} pq:{_double(f.passed)} bq:{_double(f.blocked)} tq:{_double(f.total)} "
        f"rt:{_double(f.average_ms)} prq:{_double(f.finished)} "
        f"1mp:{f.minute_passed} 1mb:{f.minute_blocked} 1mt:{f.minute_total})\n"
        for depth, (name, f, _, is_entrance) in root.walk()
    )


def tree_text(roots: Iterable[TreeNode]) -> str:
    return f"{''.join(map(tree_lines, roots))}\r\n\r\n{_LEGEND}\r\n"


def origin_table(resource: str, origins: Mapping[str, Figures]) -> str:
    rows = (
        (number, name, f.in_flight, *map(_double, (f.passed, f.blocked, f.total, f.average_ms)), *_minute(f))
        for number, (name, f) in enumerate(origins.items(), 1)
    )
    return f"id: {printable(resource)}\n\n{table(_ORIGIN_COLUMNS, rows)}"


def cluster_table(resources: Mapping[str, Figures]) -> str:
    rows = (
        (
            number,
            name,
            f.in_flight,
            *map(_double, (f.passed, f.blocked, f.finished, f.total, f.average_ms)),
            *_minute(f),
            _double(f.failed),
        )
        for number, (name, f) in enumerate(resources.items(), 1)
    )
    return table(_CLUSTER_COLUMNS, rows)


def _minute(figures: Figures) -> tuple[int, int, int]:
    return figures.minute_passed, figures.minute_blocked, figures.minute_total
