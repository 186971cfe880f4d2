"""Calls and bytes by request code, in total or since an earlier snapshot."""

from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import starmap
from types import MappingProxyType
from typing import NamedTuple

import msgspec

from forkmeter_collector._changes import renumbered
from forkmeter_collector._grouping import ByCode, Label, group
from forkmeter_collector._reader import Reader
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
_pack, _unpack = msgspec.msgpack.encode, msgspec.msgpack.Decoder(_Totals).decode


class _Packed(Mapping[int, bytes]):
    """Every series' totals are kept from one reading to the next. This takes a fifth of the memory of a dict."""

    def __init__(self) -> None:
        self._ordinals, self._ends, self._bytes = array("Q"), array("Q", [0]), bytearray()

    def append(self, ordinal: int, packed: bytes) -> None:
        self._bytes += packed
        self._ordinals.append(ordinal)
        self._ends.append(len(self._bytes))

    def __getitem__(self, ordinal: int) -> bytes:
        if (at := bisect_left(self._ordinals, ordinal)) == len(self) or self._ordinals[at] != ordinal:
            raise KeyError(ordinal)
        return bytes(self._bytes[self._ends[at] : self._ends[at + 1]])

    def __iter__(self) -> Iterator[int]:
        return iter(self._ordinals)

    def __len__(self) -> int:
        return len(self._ordinals)


class _Interval:
    """Takes series by ordinal, and adds up what each has gained."""

    def __init__(self, earlier: Mapping[int, bytes]) -> None:
        self._earlier, self.present = earlier, _Packed()
        self._sums = defaultdict[Code, list[Counter[str]]](lambda: [Counter(), Counter(), Counter()])

    def __call__(self, series: Series) -> None:
        if series.is_remainder or not _has_traffic(series):
            return
        totals = series.received, series.sent, series.calls, series.reply_bytes
        self.present.append(series.ordinal, packed := _pack(totals))
        if (old := self._earlier.get(series.ordinal)) != packed:
            code = Code(series.inbound, series.request_code)
            self._add(code, totals, 1)
            if old:
                self._add(code, _unpack(old), -1)

    def _add(self, code: Code, totals: _Totals, sign: int) -> None:
        sizes = ("received", totals[0]), ("sent", totals[1])
        for counter, pairs in zip(self._sums[code], (sizes, *totals[2:]), strict=True):
            for name, amount in pairs:
                counter[name] += sign * amount

    def codes(self) -> Iterator[tuple[Code, Traffic]]:
        for code, (sizes, replies, reply_bytes) in self._sums.items():
            yield code, Traffic(sizes["received"], sizes["sent"], _frozen(+replies), _frozen(+reply_bytes))


class Intervals:
    """Differences between successive readings, series by series. It resets nothing, so any number can run."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[Mapping[int, int], Mapping[int, bytes]]] = {}

    def since_last(self, app: str) -> Mapping[Code, Traffic]:
        """For a segment not seen before, that is everything in it that was not carried over."""
        reader, (bases, last) = Reader(app), self._last.get(app, ({}, {}))
        interval = reader.walk(partial(_Interval, renumbered(last, bases, reader.ordinal_bases)))
        self._last[app] = reader.ordinal_bases, interval.present
        return _heaviest_first(interval.codes())
