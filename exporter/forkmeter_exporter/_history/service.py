"""The pipeline's threads: in a collector, and in a consumer."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from forkmeter_collector._apps import Apps
from forkmeter_collector._documents import MINUTE
from forkmeter_exporter._history import messages
from forkmeter_exporter._history.consumer import Consumer
from forkmeter_exporter._history.database import Database
from forkmeter_exporter._history.health import Health
from forkmeter_exporter._history.rates import open_rates
from forkmeter_exporter._history.source import READ_EVERY, Source, forward
from forkmeter_exporter._history.storage import compaction
from forkmeter_exporter._history.target import Target

_PAUSE_SECONDS = 1  # after a failure
_COUNT_EVERY = 5
_EXPIRE_EVERY = 600
_COMPACT_EVERY = 10
_GOODBYE_SECONDS = 3
_LAG_SECONDS = 0.002  # for a segment's clock that is a little behind


class ConsumerSettings(NamedTuple):
    rates: str | None
    retention: int
    retries: int


class Pipeline:
    """Each thread has its own connections, so a stuck server holds up only the job that needs it."""

    def __init__(self, target: Target) -> None:
        self.target, self.health = target, Health()
        self.host = socket.gethostname()
        self._stopping, self._spooled = threading.Event(), threading.Event()
        self._recorder: threading.Thread | None = None
        self._compacted: dict[Path, Database] = {}

    def _repeat(self, job: str, step: Callable[[], float]) -> None:
        """A step returns the seconds until the next."""

        def loop() -> None:
            while not self._stopping.is_set():
                pause, began = None, time.thread_time()
                with self.health.trying(job):
                    pause = step()
                if pause is None:  # what failed may have been as costly as rewriting the whole file
                    pause = max(_PAUSE_SECONDS, 10 * (time.thread_time() - began))
                self._stopping.wait(pause)

        threading.Thread(target=loop, name=f"history-{job}", daemon=True).start()

    def _keep_compact(self, *parts: str) -> None:
        def compact() -> float:
            is_busy = [compaction.step(each, time.time()) for each in self._compacted.values()]
            return 0 if any(is_busy) else _COMPACT_EVERY

        is_running = bool(self._compacted)
        self._compacted = {path: Database(path) for path in self.target.files(*parts)} | self._compacted
        if self._compacted and not is_running:
            self._repeat("compact", compact)

    def record(self, apps: Apps, publish_every: float, spool_limit: int) -> None:
        self.target.check("spool", "queue")
        source = Source(apps, self.host, self.target.spool(), spool_limit, self.health)
        spool, queue = self.target.spool(), self.target.queue()

        def read_rings() -> None:
            publish_at = 0.0
            with closing(source):
                while True:
                    is_last = self._stopping.is_set()
                    if publish := is_last or time.monotonic() >= publish_at:
                        publish_at = time.monotonic() + publish_every - READ_EVERY / 4
                    with self.health.trying("record"):
                        source.step(publish)
                    self._spooled.set()
                    if is_last:
                        return
                    every = min(READ_EVERY, publish_every)
                    # Just after each minute ends, so that hardly any durations have to be shared out.
                    self._stopping.wait(every - (time.time() - _LAG_SECONDS) % every)

        def publish() -> float:
            self._spooled.clear()
            if not forward(spool, queue, self.health):
                self._spooled.wait()
            return 0

        self._recorder = threading.Thread(target=read_rings, name="history-record", daemon=True)
        self._recorder.start()
        self._repeat("publish", publish)
        self._keep_compact("spool")

    def consumer(self, settings: ConsumerSettings) -> Consumer:
        target, rates = self.target, open_rates(settings.rates, self.health)
        target.check("queue", "source_log", "index")
        return Consumer(
            target.queue(), target.source_log(), target.index(), rates, settings.retries, self.health
        )

    def consume(self, settings: ConsumerSettings) -> None:
        consumer, queue = self.consumer(settings), self.target.queue()

        def consume() -> float:
            consumer.step(wait=1)
            return _PAUSE_SECONDS if self.health.is_failing("index") else 0

        def count() -> float:
            for name in messages.QUEUES:
                self.health.depth[name,] = queue.depth(name)
            return _COUNT_EVERY

        def expire() -> float:
            self.expire(settings.retention)
            return _EXPIRE_EVERY

        self._repeat("consume", consume)
        self._repeat("count", count)
        self._repeat("expire", expire)
        self._keep_compact("queue", "source_log", "index")

    def expire(self, retention: int) -> None:
        """Remove the minutes that ended longer ago than that."""
        before = max(int(time.time()) - retention, 0) // MINUTE * MINUTE
        for part in (self.target.source_log(), self.target.index()):
            with closing(part):
                part.expire(before)

    def stop(self) -> None:
        """Spool the last finished seconds, which a reboot would take away with the segment."""
        self._stopping.set()
        if self._recorder:
            self._recorder.join(_GOODBYE_SECONDS)
