"""The live screen of `forkmeter top`."""

import curses
import time
import unicodedata
from bisect import bisect_right
from contextlib import suppress
from itertools import accumulate

from forkmeter_collector._errors import SegmentError
from forkmeter_exporter._text import printable
from forkmeter_exporter._top.head import head_lines
from forkmeter_exporter._top.table import Column, Row
from forkmeter_exporter._top.views import VIEWS, rows_of
from forkmeter_exporter._top.window import Watch, Window

_STUCK_SECONDS = 5
_LEAST_NAME = 18
_HEAD_LINES = 4


class Screen:
    def __init__(
        self, watch: Watch, view: str, sort: Column | None, endpoint: str | None, interval: float
    ) -> None:
        self._watch, self._view, self._endpoint, self._interval = watch, VIEWS[view], endpoint, interval
        self._sorts = {
            each.key: next((c for c in each.columns if c.key == each.sort), None) for each in VIEWS.values()
        }
        self._sorts[self._view.key] = sort
        self._latest: Window | None = None
        self._rows: list[Row] = []
        self._head, self._first = ("", ""), 0

    def run(self, window: curses.window) -> None:
        with suppress(curses.error):
            curses.curs_set(0)
        with suppress(curses.error):
            curses.use_default_colors()
            curses.init_pair(1, curses.COLOR_RED, -1)
        read_at = 0.0
        while True:
            if time.monotonic() >= read_at:
                self._read()
                read_at = time.monotonic() + self._interval
            self._draw(window)
            window.timeout(max(int((read_at - time.monotonic()) * 1000), 1))
            if (key := window.getch()) in (ord("q"), ord("Q")):
                return
            self._press(key, window.getmaxyx()[0] - _HEAD_LINES)

    def _read(self) -> None:
        try:
            self._latest = self._watch.read()
        except SegmentError as error:
            self._latest, self._head, self._rows = None, (printable(str(error)), ""), []
            return
        self._head = head_lines(self._latest)
        self._fill()

    def _fill(self) -> None:
        if self._latest:
            self._rows = rows_of(self._view, self._latest, self._sorts[self._view.key], self._endpoint)

    def _press(self, key: int, page: int) -> None:
        moves = {curses.KEY_UP: -1, curses.KEY_DOWN: 1, curses.KEY_PPAGE: -page, curses.KEY_NPAGE: page}
        turns = {curses.KEY_LEFT: -1, ord("<"): -1, curses.KEY_RIGHT: 1, ord(">"): 1}
        views = {ord(view.key): view for view in VIEWS.values()}
        if key in views:
            self._view, self._first = views[key], 0
            self._fill()
        elif key in turns and (sort := self._sorts[self._view.key]):
            columns = self._view.columns
            self._sorts[self._view.key] = columns[(columns.index(sort) + turns[key]) % len(columns)]
            self._fill()
        self._first = max(min(self._first + moves.get(key, 0), len(self._rows) - page), 0)

    def _widths(self, cells: list[list[str]], room: int) -> list[int]:
        """Numbers get what they need and names the rest. Short of room, minor columns get none."""
        columns = self._view.columns
        widths = [
            max(len(c.heading), 5, *(len(line[at]) for line in cells)) + 1 for at, c in enumerate(columns)
        ]
        names = [at for at, column in enumerate(columns) if not column.show]
        least = sum(min(width, _LEAST_NAME) if at in names else width for at, width in enumerate(widths))
        for at, column in enumerate(columns):
            if least > room and column.is_minor and column != self._sorts[self._view.key]:
                widths[at] = 0
        while sum(widths) > room and widths[widest := max(names, key=widths.__getitem__)] > _LEAST_NAME:
            widths[widest] -= max((widths[widest] - _LEAST_NAME) // 16, 1)
        spare = min(max(room - sum(widths), 0) // len(columns), 3)
        return [width and width + spare for width in widths]

    def _draw(self, window: curses.window) -> None:
        height, room = window.getmaxyx()
        room -= 1  # text in the last column would move the cursor to the next line

        def put(y: int, x: int, text: str, style: int = curses.A_NORMAL) -> None:
            shown = text[: max(room - x, 0)].encode(window.encoding, "replace").decode(window.encoding)
            with suppress(curses.error):  # off the screen
                window.addstr(y, x, shown, style)
                window.clrtoeol()

        window.erase()
        is_fine = self._latest and "fine" in self._latest.states
        put(0, 0, self._head[0], curses.A_BOLD | (0 if is_fine else curses.color_pair(1)))
        put(1, 0, self._head[1])
        x = 0
        for name, view in VIEWS.items():
            put(2, x, label := f"[{view.key}]{name[1:]}", curses.A_REVERSE if view is self._view else 0)
            x += len(label) + 1
        put(2, x, "<>sort [q]uit")

        rows = self._rows[self._first :][: max(height - _HEAD_LINES, 0)]
        cells = self._view.cells(rows)
        x = 0
        # Each column goes to its own place, so a name of wide characters cannot push the others along.
        for at, (column, width) in enumerate(zip(self._view.columns, self._widths(cells, room), strict=True)):
            if not width:
                continue
            if x + (width if column.show else 2) > room:  # a number that is cut would mislead
                break
            width = min(width, room - x)
            # A name keeps its distance from a number before it.
            gap = " " * bool(at and not column.show and self._view.columns[at - 1].show)
            fit = str.rjust if column.show else str.ljust
            is_sort = column == self._sorts[self._view.key]
            put(
                _HEAD_LINES - 1,
                x,
                fit(gap + column.heading, width),
                curses.A_BOLD | curses.A_UNDERLINE if is_sort else curses.A_REVERSE,
            )
            for y, (row, line) in enumerate(zip(rows, cells, strict=True), _HEAD_LINES):
                put(
                    y,
                    x,
                    fit(gap + _cut(line[at], width - 1), width),
                    curses.color_pair(1) if _is_trouble(column, row) else 0,
                )
            x += width


def _is_trouble(column: Column, row: Row) -> bool:
    if column.key in ("oldest_seconds", "age_seconds"):
        return (row[column.key] or 0) >= _STUCK_SECONDS
    return column.key in ("errors_per_second", "abandoned_per_second", "blocked_per_second") and bool(
        row[column.key]
    )


def _cut(text: str, width: int) -> str:
    ends = list(accumulate(1 + (unicodedata.east_asian_width(character) in "WF") for character in text))
    return text if ends[-1] <= width else f"{text[: bisect_right(ends, width - 1)]}~"
