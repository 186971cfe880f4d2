"""A layout-1 file behind the core's interface."""

import fcntl
import os
from collections.abc import Iterator
from operator import add
from typing import Literal

from forkmeter import _native
from forkmeter._errors import DamagedSegmentError
from forkmeter._rules import store
from forkmeter._segment.interface import SampleRow
from forkmeter._segment.layout1 import documents, layout, rings, rows, samples
from forkmeter._segment.layout1.file import File
from forkmeter._segment.layout1.records import Records, decode
from forkmeter._segment.layout1.series import LiveSeries


class Segment:
    """Takes over the descriptor, even if it raises. Changes need one that is open for reading and writing."""

    def __init__(self, fd: int, path: str, time_shift: int) -> None:
        self._file = File(fd, path, time_shift)
        geometry = self._file.geometry
        self.path = path
        self.identity = (self._file.status.st_ino ^ geometry.clock_offset << 24) & layout.ALL_BITS
        self.shape = geometry.max_series, geometry.max_workers, geometry.bounds, False, 0
        self.size = geometry.size

    @property
    def now_ns(self) -> int:
        return self._file.now()

    @property
    def used(self) -> int:
        return self._file.u32(layout.READY_AT)

    @property
    def switched_on(self) -> bool:
        return not self._file.u32(layout.SWITCHED_OFF_AT)

    @switched_on.setter
    def switched_on(self, on: bool) -> None:
        documents.set_choice(self._file, layout.SWITCHED_OFF_AT, not on)

    @property
    def detailed_traffic_size(self) -> bool | None:
        choice = self._file.u32(layout.DETAILED_AT)
        return choice == 2 if choice else None

    @detailed_traffic_size.setter
    def detailed_traffic_size(self, on: bool | None) -> None:
        documents.set_choice(self._file, layout.DETAILED_AT, 0 if on is None else 1 + on)

    def is_in_use(self) -> bool:
        return self._file.lock_on(layout.LOCK_PRESENT) != fcntl.F_UNLCK

    def has_extra_workers(self) -> bool:
        """Whether any live worker is in the lane that those beyond `max_workers` share."""
        shared = self._file.geometry.max_workers
        return self._file.lock_on(layout.LOCK_ALIVE + shared * layout.LOCKS_PER_LANE) != fcntl.F_UNLCK

    def is_current(self) -> bool:
        try:
            self._file.check_header()
            named = os.lstat(self.path)
        except (DamagedSegmentError, OSError):
            return False
        return (
            os.path.samestat(named, self._file.status) and named.st_size == self.size and self._file.is_open()
        )

    def check(self) -> None:
        self.read(True)

    def read(self, windows: bool, without: int = 0, /) -> _native.Reading:
        return rows.reading(self._file, windows)

    def _used_since(self, second: int) -> Iterator[LiveSeries]:
        records = Records(self._file)
        for kind, offset in records:
            if kind == layout.SERIES:
                [head] = layout.HEAD.unpack_from(records.get(offset, kind)[0])
                if head and head // 2 >= second:
                    yield LiveSeries(records, offset)

    def read_seconds(self, first: int, used_since: int, /) -> tuple[int, list[_native.Seconds]]:
        present = self.now_ns // rings.SECOND
        return present, [rows.seconds(series, present, first) for series in self._used_since(used_since)]

    def sum_seconds(self, groups: tuple[tuple[int, ...], ...], /) -> list[tuple[_native.Window, ...]]:
        present = self.now_ns // rings.SECOND
        sums = [[[0] * layout.FIELDS] * 60 for _ in groups]
        sums_of: dict[int, list[list[list[int]]]] = {}
        for group, seconds in zip(groups, sums, strict=True):
            for ordinal in group:
                sums_of.setdefault(ordinal, []).append(seconds)
        for series in self._used_since(present - 60):
            if series.ordinal in sums_of:
                for second, fields in rings.past(series, present, rings.settled(series, present)[0], 60):
                    for seconds in sums_of[series.ordinal]:
                        seconds[second - present] = list(map(add, seconds[second - present], fields))
        return [tuple(map(rows.window, seconds)) for seconds in sums]

    def _states(self) -> Iterator[tuple[int, int, str, int]]:
        records = Records(self._file)
        for kind, offset in records:
            if kind == layout.STATE:
                record, key, _ = records.get(offset, kind)
                # A state is wiped before it gets a new fingerprint, so the word comes from a later copy.
                fingerprint = layout.STATE_FIELDS.unpack_from(record)[0]
                later = record if records.is_quiet(offset, record) else self._file.read(offset, len(record))
                word = layout.STATE_FIELDS.unpack_from(later)[1]
                yield int.from_bytes(key[:8], "little"), fingerprint, decode(key[8:]), word

    def read_breakers(self) -> list[tuple[int, int, str, int]]:
        return [(*state[:3], state[3] >> layout.STATUS_SHIFT) for state in self._states()]

    def open_breakers(self) -> list[tuple[int, int, str, int]]:
        # Other states use the same bits, and only its rule tells that one is a breaker.
        contents = [
            each.content for each in store.read(self) if each.content and each.content.kind == "degrade"
        ]
        breakers = {identity.fingerprint for content in contents for identity in content.identities}
        states = self._states() if breakers else ()
        return [
            (salt, fingerprint, resource, (status == _native.BREAKER_OPEN and word & layout.UNTIL_MASK) or 1)
            for salt, fingerprint, resource, word in states
            if fingerprint in breakers and (status := word >> layout.STATUS_SHIFT)
        ]

    def read_samples(self, descriptor: bytes | None, without: int = 0, /) -> dict[bytes, list[SampleRow]]:
        return samples.read(self._file, descriptor)

    def read_declarers(self) -> dict[bytes, tuple[int, int]]:
        return {}  # this layout knows no deployments

    def read_deployments(self) -> set[int]:
        return set()

    def documents(self) -> list[tuple[int, int, bool, bytes]] | None:
        return documents.read(self._file)

    def write_document(
        self, shelf: int, expected_number: int, data: bytes, hold: bool = False
    ) -> Literal[True] | None:
        """`None` if the shelf is held or has another document by now."""
        if hold:
            raise ValueError(f"only the operator's documents can be written to {self.path}")
        return documents.write(self._file, shelf, expected_number, data) or None
