"""The fields of any protobuf message, for what is around the rows that the core writes."""

from collections.abc import Iterator, Mapping

from forkmeter._formats.family import Block, Family
from forkmeter_collector._values import KINDS

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5


def varint(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, number.bit_length() or 1, 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def field(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return varint(number << 3 | _VARINT) + varint(value)
    data = value.encode(errors="backslashreplace") if isinstance(value, str) else value
    return varint(number << 3 | _DELIMITED) + varint(len(data)) + data


def fields_in(message: bytes) -> Iterator[tuple[int, int | bytes]]:
    """Raises `ValueError` if it is no message."""
    at = 0

    def read_varint() -> int:
        nonlocal at
        number = 0
        for place, byte in enumerate(message[at : at + 10]):
            number |= (byte & 0x7F) << 7 * place
            if byte < 0x80:
                at += place + 1
                return number
        raise ValueError

    while at < len(message):
        number, wire_type = divmod(read_varint(), 8)
        if wire_type == _VARINT:
            yield number, read_varint()
            continue
        length = read_varint() if wire_type == _DELIMITED else {_FIXED64: 8, _FIXED32: 4}.get(wire_type, -1)
        if not 0 <= length <= len(message) - at:
            raise ValueError
        yield number, message[at : (at := at + length)]


def kind_of(family: Family) -> int:
    return KINDS.get(family.kind, KINDS["gauge"])


def arguments_for(family: Family, block: Block, labels: Mapping[str, int | str]) -> tuple[object, ...]:
    """Those of a table's `protobuf` and `otlp`, after the first row."""
    pairs = tuple((name.encode(), at if isinstance(at, int) else at.encode()) for name, at in labels.items())
    return kind_of(family), pairs, block.column, block.divisor
