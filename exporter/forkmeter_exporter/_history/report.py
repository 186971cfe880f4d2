"""Rows as a table, JSON or CSV."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from decimal import Decimal

from forkmeter_exporter._text import printable, table

FORMATS = ("table", "json", "csv")


def _plain(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return format(Decimal(repr(value)).normalize(), "f")
    return json.dumps(value) if isinstance(value, bool) else printable(str(value))


def _cell(value: object) -> str:
    """A spreadsheet would take some texts for formulas, and shows them as text after an apostrophe."""
    text = _plain(value)
    return f"'{text}" if isinstance(value, str) and text.lstrip().startswith(("=", "+", "-", "@")) else text


def render(columns: Sequence[str], rows: Sequence[Mapping[str, object]], format: str) -> str:
    if format == "json":
        return json.dumps(rows) + "\n"
    if format == "table":
        cells = [[_plain(row[name]) or "-" for name in columns] for row in rows]
        widths = {
            name: max([len(name), *(len(row[at]) for row in cells)]) + 2 for at, name in enumerate(columns)
        }
        return table(widths, cells)
    text = io.StringIO()
    csv.writer(text).writerows([columns, *([_cell(row[name]) for name in columns] for row in rows)])
    return text.getvalue()
