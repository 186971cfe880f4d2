"""The queues' names, and the JSON that goes through them."""

import time
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, Raw, Struct

from forkmeter_collector._documents import Document, Id

VERSION = 1
LARGEST = 64 * 1024

SOURCES, UPDATES, FAILURES = "rate-metrics", "rate-metrics-update", "rate-metrics-failed"
QUEUES = (SOURCES, UPDATES, FAILURES)

# Seconds before each retry. The last repeats, so that the default 20 retries span a quarter of an hour.
BACK_OFF = (1, 2, 4, 8, 16, 32, 64)


class MalformedError(Exception):
    """No retry could make sense of this message."""


class _Envelope(Struct):
    version: Literal[1] = 1
    type: Literal["source", "update"] | None = None
    cdc: bool = False
    id: Id | None = None
    document: Raw = Raw(b"null")
    retry_count: Annotated[int, Meta(ge=0)] = 0


class _Named(Struct):
    id: Id


class Work(NamedTuple):
    id: str
    document: Document | None  # None where the source log has to be asked for it
    retry_count: int

    @property
    def retry_queue(self) -> str:
        return SOURCES if self.document else UPDATES


def source(document: Document) -> bytes:
    return msgspec.json.encode({"version": VERSION, "type": "source", "document": document})


def update(id: str) -> bytes:
    return msgspec.json.encode({"version": VERSION, "type": "update", "id": id})


def read(queue: str, body: bytes) -> Work:
    if len(body) > LARGEST:
        raise MalformedError(f"the message is over {LARGEST // 1024} KiB")
    place = "message"
    try:
        body.decode()  # fields that are skipped here must still survive a retry
        envelope = msgspec.json.decode(body, type=_Envelope)
        place = "document"
        is_update = queue == UPDATES or envelope.type == "update"
        if is_update or envelope.cdc:
            id = envelope.id or msgspec.json.decode(envelope.document, type=_Named).id
            return Work(id, None, envelope.retry_count)
        document = msgspec.json.decode(envelope.document, type=Document)
        return Work(document.id, document, envelope.retry_count)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise MalformedError(f"malformed {place}: {error!s:.200}") from None


def with_retries(body: bytes, count: int) -> bytes:
    """The same message, with any fields that this release does not know."""
    fields: dict[str, Any] = msgspec.json.decode(body, type=dict[str, Raw])
    return msgspec.json.encode(fields | {"retry": count > 0, "retry_count": count})


class Failure(Struct):
    """An entry of the failure log."""

    queue: str
    reason: str
    message: bytes
    failed_at: int = msgspec.field(default_factory=lambda: int(time.time()))
    version: int = VERSION

    @classmethod
    def read(cls, body: bytes) -> "Failure":
        try:
            return msgspec.json.decode(body, type=cls)
        except (ValueError, msgspec.DecodeError, RecursionError):
            return cls(SOURCES, "put in the failure log by something else", body, 0)

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    def work(self) -> Work | None:
        try:
            return read(self.queue, self.message)
        except MalformedError:
            return None
