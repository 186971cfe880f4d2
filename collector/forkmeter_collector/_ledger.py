"""Turn one segment's finished seconds into documents, each call exactly once.

The rings say when calls happened, and the totals say how many there were. A ledger remembers the
totals that it has booked, so a call that a stopped worker adds late, or that the ring has
already forgotten, shows as a difference and is booked or reported.
"""

import hashlib
from collections.abc import Iterator, Sequence
from operator import add, sub

import msgspec
from msgspec import Struct

from forkmeter_collector._documents import COUNTS, MINUTE, Document, Seconds
from forkmeter_collector._reader import Reader
from forkmeter_collector._values import PAST_SECONDS, Ring

_CALLS = COUNTS.index("calls")
_NOTHING = (0,) * len(COUNTS)

# A series is looked at for this long after its last call, and all of them once a minute.
_LINGER_SECONDS = 5

_Second = tuple[int, Sequence[int]]


class _Booked(Struct, array_like=True):
    totals: tuple[int, ...] = _NOTHING
    received: int = 0
    sent: int = 0


def _shares(amount: int, weights: Sequence[int]) -> Iterator[int]:
    """Whole numbers in proportion to the weights, that add up to the amount."""
    whole, so_far, given = sum(weights), 0, 0
    for weight in weights:
        so_far += weight
        share = amount * so_far // whole - given
        given += share
        yield share


def _take_back(seconds: Sequence[_Second], excess: list[int]) -> list[_Second]:
    """The seconds without what was booked early. What they do not cover stays in `excess`."""
    reduced: list[_Second] = []
    for second, counts in seconds:
        taken = list(map(min, counts, excess))
        excess[:] = map(sub, excess, taken)
        reduced.append((second, list(map(sub, counts, taken))))
    return reduced


class Ledger(Struct):
    """It is stored whole, in the same transaction as the documents that it gave."""

    host: str
    app: str
    identity: int
    next_second: int = 0  # 0 until an app's first reading
    last_published: int = 0
    booked: dict[int, _Booked] = {}  # by the series' ordinal
    documents: dict[str, Document] = {}  # those that can still change, or have yet to be published
    unpublished: dict[str, int] = {}  # calls booked since each was last published

    def book(self, reader: Reader) -> tuple[bool, int]:
        """Book up to the present second. Returns whether anything was new, and how many calls were missed."""
        first = self.next_second
        is_new_minute = reader.now_ns // 10**9 // MINUTE != first // MINUTE
        now, rows = reader.read_seconds(first, 0 if is_new_minute else first - _LINGER_SECONDS)
        if now <= first:
            return False, 0
        changed, missed = not first, 0
        for series in rows:
            booked = self.booked.get(series.ordinal) or self.booked.setdefault(series.ordinal, _Booked())
            if series.seconds or (series.settled, series.received, series.sent) != msgspec.structs.astuple(
                booked
            ):
                missed += self._book_series(series, booked, now, has_gap=first < now - PAST_SECONDS)
                changed = True
        self.next_second = now
        return changed, missed if first else 0

    def _book_series(self, series: Ring, booked: _Booked, now: int, has_gap: bool) -> int:
        seconds: Sequence[_Second] = series.seconds
        expected = map(sum, zip(booked.totals, *(counts for _, counts in seconds), strict=True))
        booked.totals, missed = tuple(series.settled), 0
        if any(differences := list(map(sub, series.settled, expected))):
            late, early = [max(each, 0) for each in differences], [max(-each, 0) for each in differences]
            seconds = _take_back(seconds, early)
            booked.totals = tuple(map(add, series.settled, early))
            if has_gap:
                missed = late[_CALLS]
            elif any(late):
                seconds = [(seconds[0][0] if seconds else now - 1, late), *seconds]

        minutes: dict[int, int] = {}  # calls, by start
        for second, counts in seconds:
            start = second - second % MINUTE
            if start not in minutes:
                minutes[start], columns = 0, self._document(series, start).seconds.columns
            for column, count in zip(columns, counts, strict=True):
                column[second - start] += count
            minutes[start] += counts[_CALLS]
        self._book_bytes(series, booked, now, minutes, missed)
        return missed

    def _book_bytes(
        self, series: Ring, booked: _Booked, now: int, minutes: dict[int, int], missed: int
    ) -> None:
        """The rings have no bytes, so the new ones are shared out by calls. The present second's share waits."""
        received, sent = series.received - booked.received, series.sent - booked.sent
        weights = [missed, *minutes.values(), series.calls_since]
        if not any(weights):
            if received > 0 or sent > 0:
                minutes.setdefault((now - 1) // MINUTE * MINUTE, 0)
            weights = [0, *[1] * len(minutes), not minutes]
        shares = zip(_shares(max(received, 0), weights), _shares(max(sent, 0), weights), strict=True)
        for start, (received, sent) in zip([None, *minutes], shares, strict=False):
            booked.received += received
            booked.sent += sent
            if start is not None:
                document = self._document(series, start)
                document.received += received
                document.sent += sent
                self.unpublished[document.id] = self.unpublished.get(document.id, 0) + minutes[start]

    def _document(self, series: Ring, start: int) -> Document:
        labels = (self.host, self.app, series.resource, series.inbound, series.origin, series.request_code)
        digest = hashlib.blake2b(msgspec.json.encode((self.identity, labels)), digest_size=10)
        id = f"{start}-{digest.hexdigest()}"
        if id not in self.documents:
            self.documents[id] = Document(id, 0, start, *labels, Seconds(*([0] * MINUTE for _ in COUNTS)))
        return self.documents[id]

    def publish(self, now_ms: int) -> list[tuple[Document, int]]:
        """The documents that have changed, in a new version, each with its new calls."""
        changed = [(self.documents[id], calls) for id, calls in self.unpublished.items()]
        if changed:
            self.last_published = max(now_ms, self.last_published + 1)
        for document, _ in changed:
            document.last_published = self.last_published
        self.unpublished = {}
        self.documents = {
            id: each for id, each in self.documents.items() if each.start + MINUTE > self.next_second
        }
        return changed
