"""Calls and bytes by request code, in total or since an earlier snapshot."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import starmap
from types import MappingProxyType
from typing import NamedTuple

import msgspec

from forkmeter_collector._changes import renumbered
from forkmeter_collector._grouping import ByCode, Label, group
from forkmeter_collector._values import Series, Snapshot


class Code(NamedTuple):
    inbound: bool
    request_code: str
    resource: str = ""  # empty unless resources are kept apart


def _frozen(counts: Counter[str]) -> Mapping[str, int]:
    return MappingProxyType(counts)


class Traffic(NamedTuple):
    received: int = 0
    sent: int = 0
    # By response code, and 0 for any other. A reply is what an inbound call sent, or an outbound one received.
    replies: Mapping[str, int] = _frozen(Counter())
    reply_bytes: Mapping[str, int] = _frozen(Counter())

    @property
    def calls(self) -> int:
        return sum(self.replies.values())


def _has_traffic(series: Series) -> object:
    return series.calls and (series.request_code or series.received or series.sent)


def _heaviest_first(codes: Iterable[tuple[Code, Traffic]]) -> Mapping[Code, Traffic]:
    return dict(sorted(codes, key=lambda item: (-item[1].received - item[1].sent, item[0])))


def traffic_by_code(snapshot: Snapshot, *, by_resource: bool = False) -> Mapping[Code, Traffic]:
    """Heaviest first. Calls with neither a request code nor any bytes are left out."""
    labels: list[Label] = (
        ["inbound", "request_code", "resource"] if by_resource else ["inbound", "request_code"]
    )
    groups = group(snapshot, *labels, where=_has_traffic)
    replies, reply_bytes = (
        [_frozen(Counter(dict(pairs))) for pairs in column] for column in (groups.calls, groups.reply_bytes)
    )
    codes = zip(
        starmap(Code, groups.keys),
        map(Traffic, groups.received, groups.sent, replies, reply_bytes),
        strict=True,
    )
    return _heaviest_first(codes)


_Totals = tuple[int, int, ByCode, ByCode]  # in the order of `Traffic`
# Every series' totals are kept from one reading to the next. Packed, they take far less memory than its row.
_pack, _unpack = msgspec.msgpack.encode, msgspec.msgpack.Decoder(_Totals).decode


def _difference(pairs: Sequence[tuple[_Totals, _Totals]]) -> Traffic:
    received, sent, replies, reply_bytes = 0, 0, Counter[str](), Counter[str]()
    for later, earlier in pairs:
        for sign, totals in ((1, later), (-1, earlier)):
            received += sign * totals[0]
            sent += sign * totals[1]
            for sums, by_code in ((replies, totals[2]), (reply_bytes, totals[3])):
                for code, amount in by_code:
                    sums[code] += sign * amount
    return Traffic(received, sent, _frozen(+replies), _frozen(+reply_bytes))


class Intervals:
    """Differences between successive readings, series by series. It resets nothing, so any number can run."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[Mapping[int, int], Mapping[int, bytes]]] = {}

    def since_last(self, snapshot: Snapshot) -> Mapping[Code, Traffic]:
        """For a segment not seen before, that is everything in it that was not carried over."""
        bases, last = self._last.get(snapshot.app, ({}, {}))
        earlier, present = renumbered(last, bases, snapshot), {}
        pairs = defaultdict[Code, list[tuple[_Totals, _Totals]]](list)
        for series in snapshot.series:
            if not series.is_remainder:
                totals = series.received, series.sent, series.calls, series.reply_bytes
                packed = present[series.ordinal] = _pack(totals)
                if (old := earlier.get(series.ordinal)) != packed and _has_traffic(series):
                    code = Code(series.inbound, series.request_code)
                    pairs[code].append((totals, _unpack(old) if old else (0, 0, (), ())))
        self._last[snapshot.app] = snapshot.ordinal_bases, present
        return _heaviest_first((code, _difference(each)) for code, each in pairs.items())
