"""Take messages from the two queues to the source log and the index."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from forkmeter_collector._documents import Document
from forkmeter_exporter._history import messages
from forkmeter_exporter._history.documents import HistoryError, NotNowError, Rated
from forkmeter_exporter._history.health import Health
from forkmeter_exporter._history.messages import BACK_OFF, FAILURES, SOURCES, UPDATES, Failure, Work
from forkmeter_exporter._history.parts import Delivery, Index, Queue, SourceLog
from forkmeter_exporter._history.rates import Rates

BATCH = 250


class _Job(NamedTuple):
    delivery: Delivery
    work: Work


class Consumer:
    def __init__(
        self, queue: Queue, log: SourceLog, index: Index, rates: Rates, retries: int, health: Health
    ) -> None:
        self._queue, self._log, self._index, self._rates = queue, log, index, rates
        self._retries, self._health = retries, health
        for name in (SOURCES, UPDATES):
            health.retries[name,] += 0
            health.failures[name,] += 0

    def step(self, wait: float) -> int:
        """Handle one batch, and return its size. Raises `HistoryError` only if the queue fails or a disk is full."""
        try:
            if deliveries := self._queue.receive((SOURCES, UPDATES), BATCH, wait):
                self._handle(deliveries)
                self._queue.acknowledge(deliveries)
            else:
                self._health.lag["index",] = 0
        except BaseException:
            self._queue.close()
            raise
        return len(deliveries)

    def _handle(self, deliveries: Sequence[Delivery]) -> None:
        sources: list[_Job] = []
        updates: list[_Job] = []
        failures = []
        for delivery in deliveries:
            try:
                work = messages.read(delivery.queue, delivery.body)
                (sources if work.document else updates).append(_Job(delivery, work))
            except messages.MalformedError as error:
                failures.append(Failure(delivery.queue, str(error), delivery.body))

        again: defaultdict[tuple[str, int], list[bytes]] = defaultdict(list)
        trouble = None
        for jobs, steps in ((sources, self._take_sources), (updates, self._take_updates)):
            try:
                refused = steps([job.work for job in jobs]) if jobs else {}
            except NotNowError:
                raise  # the batch stays in the queue, and uses up no retry
            except HistoryError as error:
                refused = {job.work.id: str(error) for job in jobs}
            for delivery, work in (job for job in jobs if job.work.id in refused):
                trouble = refused[work.id]
                if work.retry_count < self._retries:
                    delay = BACK_OFF[min(work.retry_count, len(BACK_OFF) - 1)]
                    again[work.retry_queue, delay].append(
                        messages.with_retries(delivery.body, work.retry_count + 1)
                    )
                else:
                    failures.append(Failure(work.retry_queue, trouble, delivery.body))
        if sources or updates:
            self._health.report("index", trouble)

        for (queue, delay), bodies in again.items():
            self._queue.publish(queue, bodies, delay)
            self._health.retries[queue,] += len(bodies)
        if failures:
            self._queue.publish(FAILURES, [failure.encode() for failure in failures])
        for failure in failures:
            self._health.failures[failure.queue,] += 1

    def _take_sources(self, works: Sequence[Work]) -> dict[str, str]:
        documents = [work.document for work in works if work.document]
        self._log.append(documents)
        refused = self._write(self._rated(documents))
        lag = time.time() - min(document.last_published for document in documents) / 1000
        self._health.lag["index",] = round(max(lag, 0), 3)
        return refused

    def _take_updates(self, works: Sequence[Work]) -> dict[str, str]:
        ids = list(dict.fromkeys(work.id for work in works))
        found = self._log.latest(ids)
        rated = self._rated(list(found.values()))
        # The rates can take seconds. A version that arrives after this check is guarded by the index.
        newest = {id: document.last_published for id, document in self._log.latest(list(found)).items()}
        fresh = [each for each in rated if each.document.last_published == newest.get(each.document.id)]
        self._health.documents["unknown",] += len(ids) - len(found)
        self._health.documents["stale",] += len(rated) - len(fresh)
        return self._write(fresh)

    def _rated(self, documents: Sequence[Document]) -> list[Rated]:
        return list(map(Rated, documents, self._rates.look_up(documents))) if documents else []

    def _write(self, documents: Sequence[Rated]) -> dict[str, str]:
        refused = self._index.write(documents) if documents else {}
        self._health.documents["indexed",] += len(documents) - len(refused)
        return refused

    def close(self) -> None:
        for part in (self._queue, self._log, self._index):
            part.close()
