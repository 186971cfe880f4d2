"""Keep a ledger for each segment of some apps, as segments come, go and are replaced."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from forkmeter_collector._apps import Apps
from forkmeter_collector._errors import NoSegmentError, SegmentError, warn_once
from forkmeter_collector._host import count_segments
from forkmeter_collector._ledger import Ledger
from forkmeter_collector._reader import Reader

# Calls that were running when their segment lost its name still end in it.
_LAST_CALLS_SECONDS = 10

# Descriptors that are left for the HTTP server's 500 connections, for scrapes and for history's own files.
_SPARE_DESCRIPTORS = 640
_DESCRIPTORS_PER_READER = 2
_MOST_READERS = 30_000  # Linux allows a process 65,530 mappings


class Booking(NamedTuple):
    ledger: Ledger
    is_last: bool  # the segment has no more to give, so the ledger can go once it is published
    has_changed: bool = False
    missed_calls: int = 0


def _most_readers() -> int:
    import resource  # here, since Windows has none

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return min(max(limit - _SPARE_DESCRIPTORS, limit // 8) // _DESCRIPTORS_PER_READER, _MOST_READERS)


def _is_gone(ledger: Ledger) -> bool:
    """A ledger outlives a spell in which its segment is unreadable, or this collector is not asked for it."""
    try:
        return all(part.identity != ledger.identity for part in Reader(ledger.app).parts())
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
    """A segment is kept open so that its last calls can be read after it has lost its name.

    Those that there are no descriptors for are opened anew at each booking.
    """

    def __init__(self, apps: Apps, host: str, stored: Iterable[Ledger]) -> None:
        self._apps, self._host = apps, host
        self._followed = {(ledger.app, ledger.identity): _Followed(ledger) for ledger in stored}

    def book(self) -> Iterator[Booking]:
        """Bring each ledger up to the present second."""
        for followed in self._each():
            yield (booking := followed.book())
            if booking.is_last:
                del self._followed[followed.ledger.app, followed.ledger.identity]

    def _each(self) -> Iterator[_Followed]:
        most, rest = _most_readers(), self._followed.copy()
        kept = sum(each.reader is not None for each in rest.values())
        for app, reader in self._find_segments():
            found = self._followed[app, reader.identity]
            rest.pop((app, reader.identity), None)
            kept += found.reader is None
            found.reader, found.leave_at = reader, None
            yield found
            if kept > most:
                found.reader, kept = None, kept - 1
                warn_once(
                    f"the limit on open files lets history keep only {most} apps open. It records the others "
                    "too, but misses their last seconds before a reset. Raise `ulimit -n` or LimitNOFILE="
                )
        yield from rest.values()

    def _find_segments(self) -> Iterator[tuple[str, Reader]]:
        """Open, one at a time, the segments that are not open, and see that each has a ledger."""
        followed = self._followed
        known = {app for app, _ in followed}
        current = Counter(
            app for (app, _), each in followed.items() if each.reader and each.reader.is_current()
        )
        for app in self._apps.names():
            if current[app] >= max(count_segments(app), 1):
                continue
            with suppress(SegmentError):
                for reader in Reader(app).parts():
                    # What the rings no longer have is lost only if the app was being recorded before.
                    ledger = Ledger(self._host, app, reader.identity, next_second=int(app in known))
                    followed.setdefault((app, reader.identity), _Followed(ledger))
                    yield app, reader
