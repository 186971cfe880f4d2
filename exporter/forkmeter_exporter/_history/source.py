"""Follow the apps' rings into the spool, and forward the spool to the queue. Neither waits for the other."""

import time

from forkmeter_collector._apps import Apps
from forkmeter_collector._books import Books
from forkmeter_collector._ledger import Ledger
from forkmeter_exporter._history import messages
from forkmeter_exporter._history.database import Turn
from forkmeter_exporter._history.documents import HistoryError
from forkmeter_exporter._history.health import Health, logger
from forkmeter_exporter._history.parts import Queue
from forkmeter_exporter._history.spool import Spool, Waiting, name_of

# The ring reaches 62 s back, so with this a collector may be dead for 59 s.
READ_EVERY = 2

_BATCH = 500


class Source:
    def __init__(self, apps: Apps, host: str, spool: Spool, limit: int, health: Health) -> None:
        self._apps, self._host, self._spool, self._limit, self._health = apps, host, spool, limit, health
        self._turn = Turn(spool.path, "source")
        self._books: Books | None = None
        # What the spool has yet to take. It waits here while the disk is full.
        self._ledgers: dict[str, Ledger | None] = {}
        self._documents: dict[str, Waiting] = {}
        for cause in ("ring", "spool"):
            health.lost[cause,] += 0

    def step(self, publish: bool) -> None:
        """Book the finished seconds and, if `publish`, hand over the documents that they changed."""
        if self._books is None:
            with self._spool.reading():
                if not self._turn.take():
                    raise HistoryError(f"another collector is using {self._spool.path}; this one stands by")
            self._books = Books(self._apps, self._host, self._spool.ledgers().values())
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
