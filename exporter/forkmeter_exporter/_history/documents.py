"""What the pipeline adds to the collector's documents, and how it packs them."""

import zlib
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from forkmeter_collector._documents import COUNTS, MINUTE, Document, Seconds, Text

GIGABYTE = 10**9

LABELS = ("host", "app", "resource", "inbound", "origin", "request_code")
SUMS = (*COUNTS, "received", "sent", "price")
STEPS = {"second": 1, "minute": MINUTE, "hour": 3600, "day": 86_400}
TAG = "tag"
FIELD_NAME = r"^[a-z][a-z0-9_]{0,39}\Z"

_RESERVED = {*LABELS, *SUMS, *STEPS, TAG, "average_ms"}

Price = Annotated[float, Meta(ge=0, le=1e12)]
Fields = Annotated[dict[Annotated[str, Meta(pattern=FIELD_NAME)], Text], Meta(max_length=32)]
Tags = Annotated[list[Text], Meta(max_length=64)]


class HistoryError(Exception):
    """A part of the pipeline cannot do its job. The message is one line that names the part and the cause."""


class NotNowError(HistoryError):
    """Nothing is wrong with the work. It has to wait, such as for room on the disk."""


def start_of(id: str) -> int:
    return int(id.partition("-")[0])


def check_field_names(fields: dict[str, str]) -> None:
    if taken := sorted(_RESERVED.intersection(fields)):
        raise ValueError(f"a field cannot be called {taken[0]!r}, which history itself uses")


class Rate(Struct):
    """What the patterns say about a series."""

    fields: Fields = {}
    tags: Tags = []
    price_per_call: Price = 0
    price_per_gigabyte: Price = 0

    def __post_init__(self) -> None:
        check_field_names(self.fields)

    def price(self, calls: int, traffic: int) -> float:
        return calls * self.price_per_call + traffic * self.price_per_gigabyte / GIGABYTE


class Rated(Struct):
    """A document as the index has it."""

    document: Document
    rate: Rate

    def sums(self) -> tuple[float, ...]:
        """In the order of `SUMS`."""
        document = self.document
        counts = tuple(map(sum, document.seconds.columns))
        price = self.rate.price(counts[2], document.received + document.sent)
        return *counts, document.received, document.sent, price


def pack(value: Struct) -> bytes:
    # A document is about a kilobyte. A window of that size spares zlib most of its set-up.
    packer = zlib.compressobj(1, wbits=10, memLevel=3)
    return packer.compress(msgspec.msgpack.encode(value)) + packer.flush()


def unpack_document(data: bytes) -> Document:
    return msgspec.msgpack.decode(zlib.decompress(data), type=Document)


def unpack_seconds(data: bytes) -> Seconds:
    return msgspec.msgpack.decode(zlib.decompress(data), type=Seconds)
