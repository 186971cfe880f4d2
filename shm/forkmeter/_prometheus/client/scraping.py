"""One read of the segment for many of a registry's metrics.

Reading one metric means walking past all the others, so a read for each would take quadratic time. But a collector of
the app's may set a metric that comes after it. So a read is shared only by neighbours that run no code of the app's.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from prometheus_client import CollectorRegistry, Metric

from forkmeter._prometheus import totals
from forkmeter._segment.interface import StoredFamily

_FEWEST_NEIGHBOURS = 6  # copying all metrics out costs about as much as this many walks

_Read = Callable[[], dict[bytes, StoredFamily]]
_reads: ContextVar[dict[int, _Read] | None] = ContextVar("forkmeter_scrape", default=None)  # by a metric's id


def stored(metric: object, descriptor: bytes) -> StoredFamily:
    read = (_reads.get() or {}).pop(id(metric), None)
    return (read() if read else totals.stored(descriptor)).get(descriptor, (None, [], (0, 0)))


def share_reads(is_plain: Callable[[object], bool]) -> None:
    kind: Any = CollectorRegistry
    stock = kind.collect

    @functools.wraps(stock)
    def collect(self: Any) -> Iterator[Metric]:
        reads: dict[int, _Read] = {}
        for are_plain, group in itertools.groupby(list(getattr(self, "_collector_to_names", ())), is_plain):
            if are_plain and len(neighbours := list(group)) >= _FEWEST_NEIGHBOURS:
                reads |= dict.fromkeys(map(id, neighbours), functools.cache(totals.stored))
        metrics = iter(stock(self))
        while True:
            token = _reads.set(reads)  # not across a yield, where it would hold for the caller's code too
            try:
                metric = next(metrics)
            except StopIteration:
                return
            finally:
                _reads.reset(token)
            yield metric

    kind.collect = collect
