"""What the pipeline says about itself: its metrics, and a log line whenever a part fails or recovers."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from forkmeter_exporter._history.documents import HistoryError
from forkmeter_exporter._scrape.family import Scalars
from forkmeter_exporter._text import printable

logger = logging.getLogger("forkmeter.history")


def _counter(name: str, help: str, *labels: str) -> Scalars:
    return Scalars(f"forkmeter_history_{name}", "counter", help, labels)


def _gauge(name: str, help: str, *labels: str) -> Scalars:
    return Scalars(f"forkmeter_history_{name}", "gauge", help, labels)


class Health:
    """Each row is written by one thread."""

    def __init__(self) -> None:
        self.documents = _counter(
            "documents", "Documents published or indexed, and updates that were stale or unknown.", "outcome"
        )
        self.retries = _counter("retries", "Messages published again after a failure.", "queue")
        self.failures = _counter("failures", "Messages written to the failure log.", "queue")
        self.lost = _counter(
            "lost_calls",
            "Calls missing from history, as the ring forgot them or the spool was full.",
            "cause",
        )
        self.lag = _gauge("lag_seconds", "Age of the oldest document spooled, or just indexed.", "stage")
        self.spooled = _gauge("spool_bytes", "Bytes of the documents that wait for the queue.")
        self.depth = _gauge("queue_messages", "Messages that wait in a queue.", "queue")
        self.up = _gauge("up", "0 if the last try at this job failed. The log says why.", "job_name")
        self._troubles: dict[str, str] = {}

    def families(self) -> list[Scalars]:
        own = (each for each in vars(self).values() if isinstance(each, Scalars))
        return [replace(family, rows=family.rows.copy()) for family in own]

    def troubles(self) -> list[str]:
        return [f"history cannot {job}: {cause}" for job, cause in self._troubles.copy().items()]

    def report(self, job: str, trouble: str | None) -> None:
        self.up[job,] = int(trouble is None)
        if trouble is None:
            if self._troubles.pop(job, None):
                logger.info("history can %s again", job)
        elif self._troubles.get(job) != (trouble := printable(trouble)):
            self._troubles[job] = trouble
            logger.error("history cannot %s: %s", job, trouble)

    @contextmanager
    def trying(self, job: str) -> Iterator[None]:
        """Report an error in place of raising it, so that the job is tried again."""
        try:
            yield
        except HistoryError as error:
            self.report(job, str(error))
        except Exception as error:
            if self._troubles.get(job) != printable(repr(error)):
                logger.exception("history met an unexpected error")
            self.report(job, repr(error))
        else:
            self.report(job, None)

    def is_failing(self, job: str) -> bool:
        return job in self._troubles
