"""The records of the index, and the names in them. A record is written whole before the index refers to it."""

from collections.abc import Iterator

from forkmeter._segment.layout1 import layout
from forkmeter._segment.layout1.file import File


def decode(name: bytes) -> str:
    return name[: layout.NAME_BYTES].decode("utf-8", "replace")


def first_field(record: bytes) -> int:
    return int.from_bytes(record[16:20], "little")


class Records:
    """One pass over the index. It keeps nothing for the next, which must meet any new damage."""

    def __init__(self, file: File) -> None:
        self.file = file
        self._fixed_bytes = {**layout.FIXED_BYTES, layout.SERIES: file.geometry.series_bytes}
        self._start, self._piece, self._again = 0, b"", b""
        self._nodes: dict[int, tuple[str, str]] = {}
        self._contexts: dict[int, str] = {}
        self._codes: dict[bytes, tuple[str, ...]] = {}

    def __iter__(self) -> Iterator[tuple[int, int]]:
        """Each record's kind and offset, in about the order of creation."""
        file = self.file
        for offset in sorted(file.offsets(file.geometry.index_at)):
            if not file.has(offset, layout.RECORD.size):
                raise file.damaged()
            if offset + layout.RECORD.size > self._start + len(self._piece):
                self._start, self._piece, self._again = offset, file.piece(offset), b""
            if not (kind := layout.RECORD.unpack_from(self._piece, offset - self._start)[0]):
                raise file.damaged()
            yield kind, offset
        file.check_header()

    def get(self, offset: int, kind: int) -> tuple[bytes, bytes, int]:
        """A record's bytes, key and owner."""
        piece, at = self._piece, offset - self._start
        if at % layout.LINE or not 0 <= at <= len(piece) - layout.RECORD.size:
            piece, at = self.file.allocated(offset, layout.RECORD.size), 0
        found, key_length, size, key_at, owner = layout.RECORD.unpack_from(piece, at)
        end = key_at + key_length
        if found != kind or key_at != self._fixed_bytes[kind] or end > size:
            raise self.file.damaged()
        if at + size > len(piece):
            if not self.file.has(offset, size):
                raise self.file.damaged()
            piece, at = self.file.read(offset, end), 0
        record = piece[at : at + end]
        return record, record[key_at:], owner

    def is_quiet(self, offset: int, record: bytes) -> bool:
        """Whether a later copy is the same. Totals only grow, so the record then shows a single instant."""
        self._again = self._again or self.file.read(self._start, len(self._piece))
        return self._again.startswith(record, offset - self._start)

    def context(self, offset: int) -> str:
        if offset not in self._contexts:
            self._contexts[offset] = decode(self.get(offset, layout.CONTEXT)[1])
        return self._contexts[offset]

    def node(self, offset: int) -> tuple[str, str]:
        """Its context and resource."""
        if not (names := self._nodes.get(offset)):
            _, key, context = self.get(offset, layout.NODE)
            if len(key) != layout.U32.size:
                raise self.file.damaged()
            resource = self.get(int.from_bytes(key, "little"), layout.RESOURCE)[1]
            names = self._nodes[offset] = self.context(context), decode(resource)
        return names

    def codes(self, table: bytes) -> tuple[str, ...]:
        if not (codes := self._codes.get(table)):
            words = memoryview(table).cast("Q")[:-1]
            codes = self._codes[table] = (*map(self._code, words), layout.OVERFLOW)
        return codes

    def _code(self, word: int) -> str:
        length, rest = word & 0xFF, word >> 8
        if length == layout.CODE_SYMBOL:
            # Not from the piece, which can be older than the symbol.
            return decode(Records(self.file).get(rest % 2**32, layout.SYMBOL)[1])
        if length >= layout.U64.size:
            raise self.file.damaged()
        return decode(rest.to_bytes(7, "little")[:length])
