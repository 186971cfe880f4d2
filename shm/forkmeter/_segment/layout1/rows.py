"""The core's rows. Each type is made in one place here."""

from collections.abc import Iterable
from itertools import accumulate
from typing import Any, TypeVar

from forkmeter import _native
from forkmeter._segment.layout1 import layout, rings
from forkmeter._segment.layout1.file import File
from forkmeter._segment.layout1.lanes import Lanes
from forkmeter._segment.layout1.layout import ALL_BITS
from forkmeter._segment.layout1.records import Records, first_field
from forkmeter._segment.layout1.series import LiveSeries, by_code

_Row = TypeVar("_Row")


def _row(kind: type[_Row], *fields: object) -> _Row:
    make: Any = kind  # a struct sequence takes one tuple, though its stub is a NamedTuple
    row: _Row = make(fields)
    return row


def window(fields: Iterable[int]) -> _native.Window:
    return _row(_native.Window, *fields)


def _node(records: Records, offset: int) -> _native.Node:
    parent = first_field(records.get(offset, layout.NODE)[0])
    return _row(_native.Node, *records.node(offset), records.node(parent)[1] if parent else None)


def _series(
    records: Records,
    series: LiveSeries,
    lanes: Lanes,
    second: _native.Window | None,
    minute: _native.Window | None,
) -> _native.Series:
    # The counts first, so that each one's code is there.
    totals, record = series.totals(), series.look()
    words, codes = totals.words, records.codes(record[layout.RESPONSE_CODES])
    buckets = tuple(accumulate(words[layout.BUCKETS]))
    if buckets[-1] > ALL_BITS:
        raise records.file.damaged()
    return _row(
        _native.Series,
        series.ordinal,
        series.context,
        series.resource,
        series.inbound,
        series.origin,
        series.request_code,
        by_code(codes, words[layout.FINISHED]),
        by_code(records.codes(record[layout.BLOCK_KINDS]), totals.blocked),
        words[layout.FAILED],
        lanes.abandoned.get(series.ordinal, 0),
        lanes.in_flight.get(series.ordinal, 0),
        *totals.traffic(series.inbound),
        by_code(codes, totals.reply_bytes),
        (words[layout.TICKS] + totals.batch_ticks) & ALL_BITS,
        buckets,
        series.head() // 2,
        second,
        minute,
        False,
        0,
        b"",
    )


def reading(file: File, windows: bool) -> _native.Reading:
    now, lanes, records = file.now(), Lanes(file), Records(file)
    contexts, nodes, rows = [], [], []
    second = minute = None
    for kind, offset in records:
        if kind == layout.SERIES:
            series = LiveSeries(records, offset)
            if windows:
                now, short, long = rings.windows(series, now)
                second, minute = window(short), window(long)
            rows.append(_series(records, series, lanes, second, minute))
        elif kind == layout.NODE and windows:
            nodes.append(_node(records, offset))
        elif kind == layout.CONTEXT:
            contexts.append(records.context(offset))
    return _row(
        _native.Reading,
        now,
        contexts,
        nodes,
        rows,
        [_row(_native.Lane, *lane, 0, 0) for lane in lanes.live],
        [],
    )


def seconds(series: LiveSeries, present: int, first: int) -> _native.Seconds:
    settled, calls_since = rings.settled(series, present)
    past = rings.past(series, present, settled, min(present - first, rings.PAST_SECONDS))
    return _row(
        _native.Seconds,
        series.ordinal,
        series.resource,
        series.inbound,
        series.origin,
        series.request_code,
        tuple([(second, window(fields)) for second, fields in past][::-1]),
        window(settled),
        calls_since,
        *series.totals().traffic(series.inbound),
        window(settled),
        b"",
    )
