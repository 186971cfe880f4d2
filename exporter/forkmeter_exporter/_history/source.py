"""Follow the apps' rings into the spool, and forward the spool to the queue. Neither waits for the other."""

import time
from contextlib import suppress
from dataclasses import dataclass

from forkmeter import _native
from forkmeter._errors import NoSegmentError, SegmentError
from forkmeter._segment import files
from forkmeter_collector._snapshot import Apps
from forkmeter_exporter._history import messages
from forkmeter_exporter._history.database import Turn
from forkmeter_exporter._history.documents import HistoryError
from forkmeter_exporter._history.health import Health, logger
from forkmeter_exporter._history.ledger import Ledger
from forkmeter_exporter._history.parts import Queue
from forkmeter_exporter._history.spool import Spool, Waiting, name_of

# The ring reaches 62 s back, so with this a collector may be dead for 59 s.
READ_EVERY = 2

_BATCH = 500
# Calls that were running when their segment lost its name still end in it.
_LAST_CALLS_SECONDS = 10


@dataclass
class _Followed:
    ledger: Ledger
    segment: _native.Segment | None = None
    leave_at: int | None = None  # in the segment's nanoseconds


def _is_gone(ledger: Ledger) -> bool:
    """A ledger outlives a spell in which its segment is unreadable, or this collector is not asked for it."""
    try:
        return files.map_for_reading(ledger.app).identity != ledger.identity
    except SegmentError as error:
        return isinstance(error, NoSegmentError)


class Source:
    def __init__(self, apps: Apps, host: str, spool: Spool, limit: int, health: Health) -> None:
        self._apps, self._host, self._spool, self._limit, self._health = apps, host, spool, limit, health
        self._turn = Turn(spool.path, "source")
        self._followed: dict[str, _Followed] | None = None
        # What the spool has yet to take. It waits here while the disk is full.
        self._ledgers: dict[str, Ledger | None] = {}
        self._documents: dict[str, Waiting] = {}
        for cause in ("ring", "spool"):
            health.lost[cause,] += 0

    def step(self, publish: bool) -> None:
        """Book the finished seconds and, if `publish`, hand over the documents that they changed."""
        if self._followed is None:
            with self._spool.reading():
                if not self._turn.take():
                    raise HistoryError(f"another collector is using {self._spool.path}; this one stands by")
            self._followed = {name: _Followed(each) for name, each in self._spool.ledgers().items()}
        self._find_segments(self._followed)
        for name, followed in list(self._followed.items()):
            is_over = self._book(name, followed)
            if publish or is_over:
                self._publish(name, followed)
            if is_over:
                self._ledgers[name] = None
                del self._followed[name]
        self._save()

    def _find_segments(self, followed: dict[str, _Followed]) -> None:
        current = {
            each.ledger.app for each in followed.values() if each.segment and each.segment.is_current()
        }
        for app in set(self._apps.names()) - current:
            with suppress(SegmentError):
                segment = files.map_for_reading(app)
                # What the rings no longer have is lost only if the app was being recorded before.
                is_known = any(each.ledger.app == app for each in followed.values())
                ledger = Ledger(self._host, app, segment.identity, next_second=int(is_known))
                found = followed.setdefault(name_of(app, segment.identity), _Followed(ledger))
                found.segment, found.leave_at = segment, None

    def _book(self, name: str, followed: _Followed) -> bool:
        """Returns whether the segment has no more to give."""
        segment = followed.segment
        if segment is None:
            return _is_gone(followed.ledger)
        if followed.leave_at is None and not segment.is_current():
            followed.leave_at = segment.now_ns + _LAST_CALLS_SECONDS * 10**9
        try:
            changed, missed = followed.ledger.book(segment)
        except SegmentError:
            return followed.leave_at is not None
        if changed:
            self._ledgers[name] = followed.ledger
        self._lose(missed, "ring", f"app {followed.ledger.app} was not read for over a minute")
        return followed.leave_at is not None and segment.now_ns >= followed.leave_at

    def _publish(self, name: str, followed: _Followed) -> None:
        for document, calls in followed.ledger.publish(time.time_ns() // 10**6):
            earlier = self._documents.get(document.id)
            calls += earlier.calls if earlier else 0
            self._documents[document.id] = Waiting(
                document.id, document.last_published, calls, messages.source(document)
            )
            self._ledgers[name] = followed.ledger

    def _save(self) -> None:
        excess = sum(len(each.message) for each in self._documents.values()) - self._limit
        lost = 0
        for id in sorted(self._documents) if excess > 0 else ():
            dropped = self._documents.pop(id)
            lost += dropped.calls
            if (excess := excess - len(dropped.message)) <= 0:
                break
        self._lose(lost, "spool", "the spool is full")
        if self._ledgers:
            lost = self._spool.save(self._ledgers, self._documents.values(), self._limit)
            self._ledgers, self._documents = {}, {}
            self._lose(lost, "spool", "the spool is full")

    def _lose(self, calls: int, cause: str, why: str) -> None:
        if calls:
            self._health.lost[cause,] += calls
            logger.error("history lost %d calls: %s", calls, why)

    def close(self) -> None:
        self._turn.give_up()
        self._spool.close()


def forward(spool: Spool, queue: Queue, health: Health) -> bool:
    """Move one batch to the queue. Returns whether there was any."""
    backlog = spool.backlog()
    health.spooled[()], health.lag["spool",] = backlog.bytes, round(backlog.seconds, 3)
    if documents := spool.oldest(_BATCH):
        queue.publish(messages.SOURCES, [each.message for each in documents])
        spool.remove(documents)
        health.documents["published",] += len(documents)
    return bool(documents)
