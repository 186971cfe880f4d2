"""An operator's files: reading one of a sane size, and noticing that it has changed."""

from pathlib import Path


def read_at_most(path: Path, largest: int) -> bytes:
    """Raises `OSError`, or `ValueError` if the file has more bytes than that."""
    with path.open("rb") as file:
        data = file.read(largest + 1)
    if len(data) > largest:
        raise ValueError(f"it is over {largest // 2**20} MiB")
    return data


class Watch:
    """Make one before the first reading of the file, so that no edit can slip between the two."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._seen = self._state()

    def _state(self) -> object:
        try:
            file = self._path.stat()
        except OSError as error:
            return error.errno
        return file.st_ino, file.st_size, file.st_ctime_ns

    def has_changed(self) -> bool:
        """Whether it was written, replaced or removed since the last time that this was asked."""
        before, self._seen = self._seen, self._state()
        return before != self._seen
