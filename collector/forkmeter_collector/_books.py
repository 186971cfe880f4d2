"""Keep a ledger for each segment of some apps, as segments come, go and are replaced."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from forkmeter_collector._apps import Apps
from forkmeter_collector._errors import NoSegmentError, SegmentError
from forkmeter_collector._ledger import Ledger
from forkmeter_collector._reader import Reader

# Calls that were running when their segment lost its name still end in it.
_LAST_CALLS_SECONDS = 10


class Booking(NamedTuple):
    ledger: Ledger
    is_last: bool  # the segment has no more to give, so the ledger can go once it is published
    has_changed: bool = False
    missed_calls: int = 0


def _is_gone(ledger: Ledger) -> bool:
    """A ledger outlives a spell in which its segment is unreadable, or this collector is not asked for it."""
    try:
        return Reader(ledger.app).identity != ledger.identity
    except SegmentError as error:
        return isinstance(error, NoSegmentError)


@dataclass
class _Followed:
    ledger: Ledger
    reader: Reader | None = None
    leave_at: int | None = None  # in the segment's nanoseconds

    def book(self) -> Booking:
        if (reader := self.reader) is None:
            return Booking(self.ledger, _is_gone(self.ledger))
        if self.leave_at is None and not reader.is_current():
            self.leave_at = reader.now_ns + _LAST_CALLS_SECONDS * 10**9
        try:
            changed, missed = self.ledger.book(reader)
        except SegmentError:
            return Booking(self.ledger, self.leave_at is not None)
        return Booking(
            self.ledger, self.leave_at is not None and reader.now_ns >= self.leave_at, changed, missed
        )


class Books:
    def __init__(self, apps: Apps, host: str, stored: Iterable[Ledger]) -> None:
        self._apps, self._host = apps, host
        self._followed = {(ledger.app, ledger.identity): _Followed(ledger) for ledger in stored}

    def book(self) -> Iterator[Booking]:
        """Bring each ledger up to the present second."""
        self._find_segments()
        for key, followed in list(self._followed.items()):
            yield (booking := followed.book())
            if booking.is_last:
                del self._followed[key]

    def _find_segments(self) -> None:
        followed = self._followed
        current = {app for (app, _), each in followed.items() if each.reader and each.reader.is_current()}
        for app in set(self._apps.names()) - current:
            with suppress(SegmentError):
                reader = Reader(app)
                # What the rings no longer have is lost only if the app was being recorded before.
                is_known = any(known == app for known, _ in followed)
                ledger = Ledger(self._host, app, reader.identity, next_second=int(is_known))
                found = followed.setdefault((app, reader.identity), _Followed(ledger))
                found.reader, found.leave_at = reader, None
