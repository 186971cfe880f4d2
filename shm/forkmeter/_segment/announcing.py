"""What a process says about itself for as long as it lives.

It is the key of a gauge that is not served, and that each process which says just that sets to 1. So it ends with the
process, and any number of alike workers take one label set.
"""

from collections.abc import Iterator, Mapping, Sequence

from forkmeter import _native
from forkmeter._segment.interface import SampleRow


class Announcement:
    def __init__(self, descriptor: bytes) -> None:
        self.descriptor = descriptor
        self._said: tuple[bytes, _native.Metric] | None = None

    def say(self, key: bytes) -> None:
        """Only a process that records anyway says anything: this is no reason to make a segment."""
        if not _native.attached():
            return
        if (said := self._said) is None or said[0] != key:
            gauge = _native.Metric()
            gauge._describe(
                self.descriptor, key, b"{}", _native.SHARING_EACH, _native.GAUGE_CELLS, True, True, ()
            )
            earlier, said = said, (key, gauge)
            self._said = said
            if earlier:
                earlier[1]._change(0, 0, False)
                earlier[1]._stop()
        said[1]._change(0, 1, False)

    def read(self, rows: Mapping[bytes, Sequence[SampleRow]]) -> Iterator[tuple[int, bytes]]:
        """Each live lane that has said something, and what."""
        for key, lane, _, is_alive, values, *_ in rows.get(self.descriptor, ()):
            if key != b"{}" and is_alive and values and values[_native.GAUGE_SHOWN] == 1:
                yield lane, key


VERSION = Announcement(b"version")  # in UTF-8
