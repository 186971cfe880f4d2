"""The three back ends that the pipeline needs. `tests/exporter/history/test_contract.py` is their contract.

Each connects when it is first used, raises only `HistoryError`, and connects again after one.
None may be shared between threads.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from forkmeter_collector._documents import Document
from forkmeter_exporter._history.documents import Rated


class Delivery(NamedTuple):
    queue: str
    body: bytes
    receipt: int


class Queue(Protocol):
    def publish(self, queue: str, bodies: Sequence[bytes], delay: int = 0) -> None:
        """They are durable when this returns, and are delivered no sooner than `delay` seconds later."""

    def receive(self, queues: Sequence[str], most: int, wait: float) -> list[Delivery]:
        """Up to `most` from each queue. Acknowledge them, or close, before receiving again."""

    def acknowledge(self, deliveries: Sequence[Delivery]) -> None:
        """Whatever is not acknowledged is delivered again after a close, an error or a kill."""

    def depth(self, queue: str) -> int:
        """The messages that wait, those held back by a delay included."""

    def close(self) -> None: ...


class SourceLog(Protocol):
    """Compacted: of each id, only the highest `last_published` is kept."""

    def append(self, documents: Sequence[Document]) -> None: ...

    def latest(self, ids: Sequence[str]) -> dict[str, Document]: ...

    def ids(self, since: int, until: int) -> Iterator[str]:
        """Those whose minutes start at `since` or later, and before `until`."""

    def expire(self, before: int) -> None: ...

    def close(self) -> None: ...


class Selection(NamedTuple):
    """Documents whose minutes start at `since` or later and before `until`, with these labels."""

    since: int
    until: int
    labels: Mapping[str, str] = {}


# A value for each name that was grouped by: a label, a step of time other than seconds, a tag or a field.
Group = tuple[str | int | bool, ...]


class Sum(NamedTuple):
    group: Group
    sums: Sequence[float]  # in the order of `SUMS`
    durations: bytes


class Index(Protocol):
    def write(self, documents: Sequence[Rated]) -> dict[str, str]:
        """Store each unless its id has a higher `last_published`. Returns why any was refused, by id."""

    def sums(self, selection: Selection, by: Sequence[str]) -> Iterator[Sum]:
        """Each group's figures, perhaps in several parts. A missing field or tag is the empty string."""

    def scan(self, selection: Selection) -> Iterator[Rated]:
        """Oldest first."""

    def expire(self, before: int) -> None: ...

    def close(self) -> None: ...
