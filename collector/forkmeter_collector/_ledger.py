"""Turn one segment's finished seconds into documents, each call exactly once.

The rings say when calls happened, and the totals say how many there were. A ledger remembers the
totals that it has booked, so a call that a stopped worker adds late, or that the ring has
already forgotten, shows as a difference and is booked or reported.

Durations are only in the totals, so they are booked by the minute, as the difference from those booked before.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from operator import add, sub

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from forkmeter_collector import _durations, _sharing
from forkmeter_collector._documents import COUNTS, MINUTE, Document, Seconds
from forkmeter_collector._reader import Reader
from forkmeter_collector._values import PAST_SECONDS, Ring

_CALLS, _MICROSECONDS = COUNTS.index("calls"), COUNTS.index("microseconds")
_NOTHING = (0,) * len(COUNTS)

# A series is looked at for this long after its last call, and all of them once a minute.
_LINGER_SECONDS = 5

_Second = tuple[int, Sequence[int]]


class _Booked(Struct, array_like=True, gc=False):
    totals: tuple[int, ...] = _NOTHING
    received: int = 0
    sent: int = 0
    timed: int = 0  # the microseconds of the calls whose durations are booked


class _Posting(Struct, array_like=True):
    """What one series adds to one document."""

    labels: tuple[str, bool, str, str]
    start: int
    seconds: list[_Second] = []  # counted from `start`
    received: int = 0
    sent: int = 0
    durations: bytes = b""
    ordinal: int = 0  # of the series, if there are durations


class Step(Struct):
    """One change to a ledger: a booking or, with `published`, a publication in that version."""

    next_second: int
    booked: dict[int, _Booked] = {}
    forgotten: list[int] = []
    postings: list[_Posting] = []
    published: int | None = None
    left_out: dict[int, bytes] = {}  # durations that go to no document, by ordinal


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


def _labels(series: Ring) -> tuple[str, bool, str, str]:
    return series.resource, series.inbound, series.origin, series.request_code


def _book_series(series: Ring, booked: _Booked, now: int, has_gap: bool) -> tuple[list[_Posting], int]:
    """Bring `booked` up to date. Returns what is new, and how many calls were missed."""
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

    labels, postings = _labels(series), list[_Posting]()
    for second, counts in seconds:
        start = second - second % MINUTE
        if not postings or postings[-1].start != start:
            postings.append(_Posting(labels, start))
        postings[-1].seconds.append((second - start, tuple(counts)))

    # The rings have no bytes, so the new ones are shared out by calls. The present second's share waits.
    received, sent = series.received - booked.received, series.sent - booked.sent
    weights = [missed, *map(_calls_in, postings), series.calls_since]
    if not any(weights):
        start = (now - 1) // MINUTE * MINUTE
        if (received > 0 or sent > 0) and not (postings and postings[-1].start == start):
            postings.append(_Posting(labels, start))
        weights = [0, *[1] * len(postings), not postings]
    shares = zip(_shares(max(received, 0), weights), _shares(max(sent, 0), weights), strict=True)
    for posting, (received, sent) in zip([None, *postings], shares, strict=False):
        booked.received += received
        booked.sent += sent
        if posting:
            posting.received, posting.sent = received, sent
    return postings, missed


def _book_durations(series: Ring, booked: _Booked, new: bytes, postings: list[_Posting], now: int) -> None:
    """Give the new durations to the postings. Those of the present second wait, unless its minute has one."""
    present = list(map(sub, series.latest, series.settled))
    if not postings:
        if present[_CALLS]:
            return
        postings.append(_Posting(_labels(series), (now - 1) // MINUTE * MINUTE))
    time, booked.timed = series.latest[_MICROSECONDS] - booked.timed, series.latest[_MICROSECONDS]
    if postings[-1].start + MINUTE <= now:
        new = _durations.subtract(new, _sharing.take(new, time, present[_CALLS], present[_MICROSECONDS]))
        time, booked.timed = time - present[_MICROSECONDS], series.settled[_MICROSECONDS]
        present = [*_NOTHING]
    # From the last minute back, since the first may have had some of its durations already.
    for posting in postings[:0:-1]:
        sums = list(map(sum, zip(present, *(counts for _, counts in posting.seconds), strict=True)))
        share = _sharing.take(new, time, sums[_CALLS], sums[_MICROSECONDS])
        posting.durations, posting.ordinal = share, series.ordinal
        new, time, present = _durations.subtract(new, share), time - sums[_MICROSECONDS], [*_NOTHING]
    postings[0].durations, postings[0].ordinal = new, series.ordinal


def _calls_in(posting: _Posting) -> int:
    return sum([counts[_CALLS] for _, counts in posting.seconds])


class Ledger(Struct):
    """It changes only by steps. It, or its new steps, are stored in one transaction with the documents they gave."""

    host: str
    app: str
    identity: int
    next_second: int = 0  # 0 until an app's first reading
    last_published: int = 0
    booked: dict[int, _Booked] = {}  # by the series' ordinal, which no other series ever has
    documents: dict[str, Document] = {}  # those that can still change, or have yet to be published
    unpublished: dict[str, int] = {}  # calls booked since each was last published
    missing: set[int] = set()  # booked, but not in the last reading of all series
    steps: list[Step] = []  # those that nobody has taken to store
    durations: dict[int, bytes] = {}  # those booked, by ordinal. Steps carry only what is added

    def book(self, reader: Reader) -> tuple[bool, int]:
        """Book up to the present second. Returns whether anything was new, and how many calls were missed."""
        first = self.next_second
        is_new_minute = reader.now_ns // 10**9 // MINUTE != first // MINUTE
        now, rows = reader.read_seconds(first, 0 if is_new_minute else first - _LINGER_SECONDS)
        if now <= first:
            return False, 0
        step, missed, has_gap = Step(now), 0, first < now - PAST_SECONDS
        for series in rows:
            before = astuple(self.booked.get(series.ordinal) or _Booked())
            new = _durations.subtract(series.durations, self.durations.get(series.ordinal, b""))
            is_same = (series.settled, series.received, series.sent) == before[:3]
            if series.seconds or not is_same or (new and series.latest == series.settled):
                booked = step.booked[series.ordinal] = _Booked(*before)
                postings, lost = _book_series(series, booked, now, has_gap)
                if new and lost:  # nothing tells the missed calls' durations from the others'
                    step.left_out[series.ordinal], booked.timed = new, series.latest[_MICROSECONDS]
                elif new:
                    _book_durations(series, booked, new, postings, now)
                step.postings += postings
                missed += lost
        if is_new_minute:
            step.forgotten = self._retired(rows)
        self._apply(step)
        if changed := bool(step.booked or step.forgotten or not first):
            self.steps.append(step)
        return changed, missed if first else 0

    def _retired(self, everything: Sequence[Ring]) -> list[int]:
        """Those missing twice running. To forget a series that one reading overlooked would book it all again."""
        missing = self.booked.keys() - {series.ordinal for series in everything}
        retired, self.missing = missing & self.missing, missing - self.missing
        return list(retired)

    def publish(self, now_ms: int) -> list[tuple[Document, int]]:
        """The documents that have changed, in a new version, each with its new calls."""
        changed = [(self.documents[id], calls) for id, calls in self.unpublished.items()]
        if changed:
            self.steps.append(Step(self.next_second, published=max(now_ms, self.last_published + 1)))
            self._apply(self.steps[-1])
        else:
            self._close_minutes()
        return changed

    def take_steps(self) -> list[Step]:
        steps, self.steps = self.steps, []
        return steps

    def repeat(self, steps: Iterable[Step]) -> None:
        """Bring a stored ledger up to date with the steps that were stored after it."""
        for step in steps:
            self._apply(step)
        self.missing = set()

    def _apply(self, step: Step) -> None:
        self.next_second = step.next_second
        self.booked.update(step.booked)
        for ordinal in step.forgotten:
            del self.booked[ordinal]
            self.durations.pop(ordinal, None)
        for ordinal, durations in step.left_out.items():
            self._note_durations(ordinal, durations)
        for posting in step.postings:
            self._post(posting)
        if step.published is not None:
            self.last_published = step.published
            for id in self.unpublished:
                self.documents[id].last_published = step.published
            self.unpublished = {}
            self._close_minutes()

    def _note_durations(self, ordinal: int, durations: bytes) -> None:
        self.durations[ordinal] = _durations.add((self.durations.get(ordinal, b""), durations))

    def _post(self, posting: _Posting) -> None:
        labels = (self.host, self.app, *posting.labels)
        digest = hashlib.blake2b(msgspec.json.encode((self.identity, labels)), digest_size=10)
        id = f"{posting.start}-{digest.hexdigest()}"
        if id not in self.documents:
            self.documents[id] = Document(
                id, 0, posting.start, *labels, Seconds(*([0] * MINUTE for _ in COUNTS))
            )
        document = self.documents[id]
        columns = document.seconds.columns
        for second, counts in posting.seconds:
            for column, count in zip(columns, counts, strict=True):
                column[second] += count
        document.received += posting.received
        document.sent += posting.sent
        if posting.durations:
            document.durations = _durations.add((document.durations, posting.durations))
            self._note_durations(posting.ordinal, posting.durations)
        self.unpublished[id] = self.unpublished.get(id, 0) + _calls_in(posting)

    def _close_minutes(self) -> None:
        self.documents = {
            id: each for id, each in self.documents.items() if each.start + MINUTE > self.next_second
        }
