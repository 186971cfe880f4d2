"""A segment's leases on the limits that hosts share. `quotas.c` tells what workers do with them."""

import fcntl
import os
import time
from collections.abc import Sequence
from contextlib import ExitStack

from forkmeter import _native
from forkmeter._errors import SegmentError
from forkmeter._segment import files

Row = tuple[int, int, int, int, int, int | None, int, bool]


class Leases:
    """The segment that an app has now. Opening, reading and writing raise `SegmentError`."""

    def __init__(self, app: str) -> None:
        self._segment = files.map_for_control(app)
        self._closing, self._seen = ExitStack(), bytearray()
        # A descriptor of its own, since a mapping would keep the lock of one that it shares.
        self._fd = self._closing.enter_context(files.opened(self._segment.path, os.O_RDONLY))
        self.name = f"{self._segment.identity:x}"  # of the host

    def close(self) -> None:
        self._closing.close()

    def claim(self) -> bool:
        """Become the one collector that writes these leases, until it closes them or ends."""
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError as error:
            raise SegmentError(f"cannot lock {self._segment.path}: {error.strerror}") from None
        return True

    def is_current(self) -> bool:
        """Whether this is still the app's segment."""
        return self._segment.is_current()

    def is_serving(self) -> bool:
        """Whether it also has a live worker."""
        return self.is_current() and _native.is_in_use(self._fd)

    def now(self) -> float:
        return time.monotonic()

    @property
    def hosts(self) -> int:
        """As last noted, by any collector, or 0."""
        return self._segment.read_hosts()

    def note_hosts(self, hosts: int, good_for: float) -> None:
        self._segment.note_hosts(hosts, max(int(good_for * 1e9), 0))

    def read(self) -> Sequence[Row]:
        """The keys in play that have changed since the last reading."""
        return self._segment.read_leases(self._seen)

    def write(
        self, id: int, limit: int, period: int, lease: int, used_elsewhere: int, free_in_ns: int, reset: bool
    ) -> int | None:
        return self._segment.write_lease(id, limit, period, lease, used_elsewhere, free_in_ns, reset)

    def drop(self, id: int) -> None:
        self._segment.drop_lease(id)
