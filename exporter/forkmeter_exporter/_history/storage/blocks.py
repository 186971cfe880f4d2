"""A block: documents of one minute, stored column by column, with nothing lost.

It has three values, so that a reader unpacks only what it needs: the numbers of its series, its `Entries`,
and its seconds. A new figure is a new field of `Entries` with a default, or a new value beside these.
"""

import struct
import zlib
from collections.abc import Iterator, Sequence
from itertools import chain
from operator import sub
from typing import TypeVar

import msgspec
from msgspec import Struct

from forkmeter_collector._documents import COUNTS, MINUTE, Document, Seconds

_T = TypeVar("_T")

_WORD = 8  # bytes
_ONE_MINUTE = struct.Struct(f"<{MINUTE}Q")


class Entries(Struct):
    """Each list has an item for each document. One that is neither logged nor indexed has been replaced."""

    last_published: list[int]
    is_logged: list[bool]
    rate: list[str | None]  # as JSON, or None for a document that is not in the index
    counts: list[list[int]]  # a list for each of COUNTS, summed over the minute
    received: list[int]
    sent: list[int]
    packed_durations: bytes = b""  # apart, since they need a code of their own

    @classmethod
    def of(cls, documents: Sequence[Document]) -> "Entries":
        counts = zip(*(map(sum, each.seconds.columns) for each in documents), strict=True)
        return cls(
            last_published=[each.last_published for each in documents],
            is_logged=[False] * len(documents),
            rate=[None] * len(documents),
            counts=list(map(list, counts)),
            received=[each.received for each in documents],
            sent=[each.sent for each in documents],
            packed_durations=_pack_durations([each.durations for each in documents]),
        )

    def durations(self) -> list[bytes]:
        return unpack(self.packed_durations, list[bytes]) if self.packed_durations else [b""] * len(self.rate)

    def in_use(self) -> list[int]:
        return [at for at, rate in enumerate(self.rate) if rate or self.is_logged[at]]


def pack(value: object) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(value))


def _pack_durations(durations: Sequence[bytes]) -> bytes:
    packer = zlib.compressobj(strategy=zlib.Z_FILTERED)
    return packer.compress(msgspec.msgpack.encode(durations)) + packer.flush() if any(durations) else b""


def unpack(data: bytes, type: type[_T]) -> _T:
    return msgspec.msgpack.decode(zlib.decompress(data), type=type)


def _surprises(seconds: Seconds) -> Iterator[Sequence[int]]:
    """How far each count is from what the minute's sums and the second's calls lead one to expect."""
    calls = seconds.calls
    usual, duration = _expected(sum(calls), sum(seconds.microseconds))
    # Zigzag: 0, -1, 1, -2, ... become 0, 1, 2, 3, ...
    yield [each << 1 ^ each >> 63 for each in map(sub, seconds.passed, calls)]
    yield seconds.blocked
    yield [(each := count - usual) << 1 ^ each >> 63 for count in calls]
    yield seconds.errors
    yield [
        (each := microseconds - count * duration) << 1 ^ each >> 63
        for microseconds, count in zip(seconds.microseconds, calls, strict=True)
    ]


def _expected(calls: int, microseconds: int) -> tuple[int, int]:
    """Calls in a second, and microseconds in a call."""
    return calls // MINUTE, microseconds // calls if calls else 0


def pack_seconds(documents: Sequence[Document]) -> bytes:
    """The width in bytes of each column, and then its *planes*: all its lowest bytes, all its next, and so on."""
    packer, widths, pieces = zlib.compressobj(strategy=zlib.Z_RLE), bytearray(), list[bytes]()
    for column in zip(*(_surprises(each.seconds) for each in documents), strict=True):
        words = b"".join([_ONE_MINUTE.pack(*minute) for minute in column])
        widths.append(-(-max(chain.from_iterable(column)).bit_length() // 8))
        for plane in range(widths[-1]):
            # The flush gives each plane a Huffman code of its own.
            pieces += packer.compress(words[plane::_WORD]), packer.flush(zlib.Z_BLOCK)
    return b"".join([widths, *pieces, packer.flush()])


class PackedSeconds:
    def __init__(self, data: bytes, entries: Entries) -> None:
        self._widths, self._planes = data[: len(COUNTS)], zlib.decompress(data[len(COUNTS) :])
        self._entries = entries

    def _columns(self, at: int) -> Iterator[Sequence[int]]:
        offset, plane_size = at * MINUTE, len(self._entries.rate) * MINUTE
        for width in self._widths:
            words = bytearray(_ONE_MINUTE.size)
            for plane in range(width):
                words[plane::_WORD] = self._planes[offset : offset + MINUTE]
                offset += plane_size
            yield _ONE_MINUTE.unpack(words)

    def __getitem__(self, at: int) -> Seconds:
        passed, blocked, calls, errors, microseconds = self._columns(at)
        _, _, all_calls, _, all_microseconds = self._entries.counts
        usual, duration = _expected(all_calls[at], all_microseconds[at])
        calls = [(each >> 1 ^ -(each & 1)) + usual for each in calls]
        return Seconds(
            [(each >> 1 ^ -(each & 1)) + count for each, count in zip(passed, calls, strict=True)],
            list(blocked),
            calls,
            list(errors),
            [
                (each >> 1 ^ -(each & 1)) + count * duration
                for each, count in zip(microseconds, calls, strict=True)
            ],
        )
