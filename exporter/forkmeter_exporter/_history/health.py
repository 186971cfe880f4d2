"""What the pipeline says about itself: its metrics, and a log line whenever a part fails or recovers."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from forkmeter._formats.family import Family
from forkmeter_exporter._history.documents import HistoryError
from forkmeter_exporter._text import printable

logger = logging.getLogger("forkmeter.history")

Labels = tuple[str, ...]


class _Metric(dict[Labels, float]):
    """Values by their labels, which start from 0."""

    def __init__(self, kind: str, name: str, help: str, *labels: str) -> None:
        self._declared = Family(f"forkmeter_history_{name}", kind, help, [], labels)

    def __missing__(self, labels: Labels) -> float:
        return 0

    def family(self) -> Family:
        family = self._declared._replace(blocks=[])
        family.add_rows((*labels, value) for labels, value in self.copy().items())
        return family


_counter, _gauge = partial(_Metric, "counter"), partial(_Metric, "gauge")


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

    def families(self) -> list[Family]:
        return [each.family() for each in vars(self).values() if isinstance(each, _Metric)]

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
