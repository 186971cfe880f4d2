"""One series: its names, and its totals while workers add to them."""

from collections.abc import Sequence
from itertools import compress

from forkmeter._segment.layout1 import layout
from forkmeter._segment.layout1.layout import ALL_BITS, FINISHED
from forkmeter._segment.layout1.records import Records, decode, first_field


def by_code(codes: Sequence[str], counts: Sequence[int]) -> tuple[tuple[str, int], ...]:
    return tuple(compress(zip(codes, counts), counts)) if any(counts) else ()  # noqa: B905


class Totals:
    """`words` are the sums of the stripes' words."""

    __slots__ = ("batch_ticks", "blocked", "reply_bytes", "words")

    def __init__(self, record: bytes, words: list[int]) -> None:
        counts = layout.COUNTS.unpack_from(record)
        self.words = words
        self.batch_ticks: int = counts[0]
        self.reply_bytes: list[int] = [*words[layout.REPLY_BYTES], *counts[1:13]]
        self.blocked: tuple[int, ...] = counts[13:]

    def fields(self) -> list[int]:
        """In the order of a Window's."""
        words = self.words
        microseconds = words[layout.TICKS] // layout.TICKS_PER_MICROSECOND
        return [
            words[layout.PASSED],
            sum(self.blocked),
            sum(words[FINISHED]),
            words[layout.FAILED],
            microseconds,
        ]

    def traffic(self, inbound: bool) -> tuple[int, int]:
        """Bytes received and sent."""
        requests, replies = self.words[layout.REQUEST_BYTES], sum(self.reply_bytes) & ALL_BITS
        return (requests, replies) if inbound else (replies, requests)


class LiveSeries:
    def __init__(self, records: Records, offset: int) -> None:
        self.file, self._offset = records.file, offset
        record, key, node = records.get(offset, layout.SERIES)
        self.ordinal = first_field(record)
        if len(key) < 2 or len(key) < 2 + key[1] or self.ordinal >= self.file.geometry.max_series:
            raise self.file.damaged()
        self.context, self.resource = records.node(node)
        self.inbound = bool(key[0])
        self.request_code, self.origin = decode(key[2 : 2 + key[1]]), decode(key[2 + key[1] :])
        self._quiet = record if records.is_quiet(offset, record) else None
        self._totals: Totals | None = None

    def look(self) -> bytes:
        """A copy with no word older than any in the copy before."""
        return self._quiet or self.file.read(self._offset, self.file.geometry.series_bytes)

    def head(self) -> int:
        return int(layout.HEAD.unpack_from(self.look())[0])

    def totals(self) -> Totals:
        if self._quiet:
            self._totals = self._totals or Totals(self._quiet, self._add_stripes(self._quiet))
            return self._totals
        # A call adds to `passed`, then to `finished`, then to the rest. Read the other way round,
        # errors never outnumber calls.
        record = self.look()
        words = self._add_stripes(record)
        words[FINISHED] = self._add_stripes(self.look())[FINISHED]
        words[layout.PASSED] = self._add_stripes(self.look())[layout.PASSED]
        return Totals(record, words)

    def _add_stripes(self, record: bytes) -> list[int]:
        """Each stripe as one long number, which is far quicker than word by word. Only damage makes a carry."""
        geometry = self.file.geometry
        size, total = geometry.stripe_bytes, 0
        for at in range(layout.STRIPES_AT, geometry.series_bytes, size):
            total += int.from_bytes(record[at : at + size], "little")
        words = memoryview(total.to_bytes(size + layout.U64.size, "little")).cast("Q")
        return words[: layout.BUCKETS.start + len(geometry.bounds) + 1].tolist()
