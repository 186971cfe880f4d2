"""Follow the apps' rings into the spool, and forward the spool to the queue. Neither waits for the other."""

import time
from bisect import bisect_left

from forkmeter_collector._apps import Apps
from forkmeter_collector._books import Books
from forkmeter_collector._documents import MINUTE
from forkmeter_collector._ledger import Ledger
from forkmeter_exporter._history import messages
from forkmeter_exporter._history.batches import Waiting
from forkmeter_exporter._history.database import Turn
from forkmeter_exporter._history.documents import HistoryError, start_of
from forkmeter_exporter._history.health import Health, logger
from forkmeter_exporter._history.parts import Queue
from forkmeter_exporter._history.spool import Spool, name_of

# The ring reaches 62 s back, so with this a collector may be dead for 59 s.
READ_EVERY = 2

_BATCH = 500
# After a failed save, the documents of this many seconds go with the ledgers. The rings could give them again.
_RECENT_SECONDS = 2 * MINUTE
# The older ones follow, this many at each step, so that no transaction needs much room.
_OLD_AT_ONCE = 2000


class Source:
    def __init__(self, apps: Apps, host: str, spool: Spool, limit: int, health: Health) -> None:
        self._apps, self._host, self._spool, self._limit, self._health = apps, host, spool, limit, health
        self._turn = Turn(spool.path, "source")
        self._books: Books | None = None
        # What the spool has yet to take. It waits here while the disk is full.
        self._ledgers: dict[str, Ledger | None] = {}
        self._documents: dict[str, Waiting] = {}
        self._has_failed = self._is_behind = False
        for cause in ("ring", "spool"):
            health.lost[cause,] += 0

    def step(self, publish: bool) -> None:
        """Book the finished seconds and, if `publish`, hand over the documents that they changed."""
        if self._books is None:
            self._spool.upgrade()
            with self._spool.connected():
                if not self._turn.take():
                    raise HistoryError(f"another collector is using {self._spool.path}; this one stands by")
            ledgers, unsaved = self._spool.ledgers(), self._spool.unsaved_calls()
            self._books, self._is_behind = Books(self._apps, self._host, ledgers.values()), unsaved > 0
            self._lose(unsaved, "spool", "the last collector ended while it was catching up")
        for ledger, is_last, has_changed, missed_calls in self._books.book():
            name = name_of(ledger.app, ledger.identity)
            if has_changed:
                self._ledgers[name] = ledger
            self._lose(missed_calls, "ring", f"app {ledger.app} was not read for over a minute")
            if publish or is_last:
                self._publish(name, ledger)
            if is_last:
                self._ledgers[name] = None
        self._save()

    def _publish(self, name: str, ledger: Ledger) -> None:
        for document, calls in ledger.publish(time.time_ns() // 10**6):
            earlier = self._documents.get(document.id)
            calls += earlier.calls if earlier else 0
            self._documents[document.id] = Waiting(
                document.id, document.last_published, calls, messages.source(document)
            )
            self._ledgers[name] = ledger

    def _drop_excess(self) -> None:
        excess = sum(len(each.message) for each in self._documents.values()) - self._limit
        lost = 0
        for id in sorted(self._documents) if excess > 0 else ():
            dropped = self._documents.pop(id)
            lost += dropped.calls
            if (excess := excess - len(dropped.message)) <= 0:
                break
        self._lose(lost, "spool", "the spool is full")

    def _for_later(self) -> dict[str, Waiting]:
        if not (self._is_behind and self._documents):
            return {}
        ids = sorted(self._documents, key=start_of)
        old = ids[: bisect_left(ids, start_of(ids[-1]) - _RECENT_SECONDS, key=start_of)]
        return {id: self._documents[id] for id in old[_OLD_AT_ONCE:]}

    def _save(self) -> None:
        self._drop_excess()
        if not (self._ledgers or self._is_behind):
            return
        later = self._for_later()
        now = [each for id, each in self._documents.items() if id not in later]
        unsaved = sum(each.calls for each in later.values())
        try:
            lost = self._spool.save(
                self._ledgers, now, self._limit, whole=self._has_failed, unsaved_calls=unsaved
            )
        except BaseException:
            self._has_failed = self._is_behind = True
            for ledger in filter(None, self._ledgers.values()):
                ledger.take_steps()
            raise
        self._ledgers, self._documents, self._has_failed, self._is_behind = {}, later, False, bool(later)
        self._lose(lost, "spool", "the spool is full")

    def _lose(self, calls: int, cause: str, why: str) -> None:
        if calls:
            self._health.lost[cause,] += calls
            logger.error("history lost %d calls: %s", calls, why)

    def close(self) -> None:
        self._turn.close()
        self._spool.close()


def forward(spool: Spool, queue: Queue, health: Health) -> bool:
    """Move one batch to the queue. Returns whether there was any."""
    backlog = spool.backlog()
    health.spooled[()], health.lag["spool",] = backlog.bytes, round(backlog.seconds, 3)
    if oldest := spool.oldest(_BATCH):
        bodies = [each.message for batch in oldest.values() for each in batch]
        queue.publish(messages.SOURCES, bodies)
        spool.remove(oldest)
        health.documents["published",] += len(bodies)
    return bool(oldest)
