"""What this host says about the segments' files: which there are, their room, and what threatens them."""

import configparser
import os
import shutil
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from forkmeter import _native
from forkmeter._errors import SegmentError
from forkmeter._segment import files, private
from forkmeter._segment.files import DIRECTORY, list_apps
from forkmeter._segment.settings import Settings, parse_flag
from forkmeter_collector._values import Snapshot

__all__ = [
    "DIRECTORY",
    "count_segments",
    "has_private_workers",
    "is_full",
    "is_in_use",
    "is_trusted",
    "list_apps",
    "removed_at_logout_of",
    "room",
]

_LEAST_FREE = 2**20  # a segment grows in steps, so the very last bytes are of no use to it
_LAST_SYSTEM_UID = 999
_SYSTEMD_DIRECTORIES = ["/usr/lib/systemd", "/usr/local/lib/systemd", "/run/systemd", "/etc/systemd"]


def _path_of(app: str) -> str:
    """The app's newest file, or the one that it would get."""
    path, old = files.path_of(app), files.old_path_of(app)
    return old if os.path.lexists(old) and not os.path.lexists(path) else path


def count_segments(app: str) -> int:
    """Two during an upgrade from the first release."""
    return sum(map(os.path.lexists, (files.path_of(app), files.old_path_of(app))))


def is_in_use(app: str) -> bool:
    """Whether a live worker has a segment of the app's. Raises `SegmentError` if none can be opened."""
    with suppress(SegmentError), files.opened(files.old_path_of(app), os.O_RDONLY) as fd:
        if _native.is_in_use(fd):
            return True
    with files.opened(_path_of(app), os.O_RDONLY) as fd:
        return _native.is_in_use(fd)


def has_private_workers(app: str) -> bool:
    """Whether a live worker counts in its own memory. This needs no segment."""
    return private.is_announced(app)


def is_full() -> bool:
    try:
        usage = shutil.disk_usage(DIRECTORY)
    except OSError:
        return False
    return bool(usage.total) and usage.free < _LEAST_FREE  # a tmpfs with no limit has a size of 0


def is_trusted(app: str) -> bool:
    """Whether what has the segment's name is a regular file that is closed to other users."""
    mode = os.lstat(_path_of(app)).st_mode
    return stat.S_ISREG(mode) and not mode & stat.S_IRWXO


def room(snapshots: Sequence[Snapshot]) -> tuple[int, int]:
    """The bytes that are free, and those that these segments, or else a first one, may yet take. Raises `OSError`."""
    growth = [snapshot.segment_limit_bytes - snapshot.segment_bytes for snapshot in snapshots]
    return shutil.disk_usage(DIRECTORY).free, sum(growth) if growth else _native.plan(Settings().shape)[0]


def _logind_removes_ipc() -> bool:
    if not os.path.isdir("/run/systemd/system"):
        return False
    directories = list(map(Path, _SYSTEMD_DIRECTORIES))
    drop_ins = {
        file.name: file for directory in directories for file in directory.glob("logind.conf.d/*.conf")
    }
    settings = configparser.ConfigParser(strict=False, interpolation=None, allow_no_value=True)
    try:
        main_files = [directory / "logind.conf" for directory in directories]
        settings.read([*main_files, *(drop_ins[name] for name in sorted(drop_ins))], encoding="utf-8-sig")
    except (configparser.Error, UnicodeError):
        return True
    return parse_flag(settings.get("Login", "RemoveIPC", fallback="") or "yes") is not False


def removed_at_logout_of(app: str) -> str | None:
    """The user at whose logout systemd deletes the app's segment, if there is one."""
    import pwd  # here, since Windows has none

    owner = os.lstat(_path_of(app)).st_uid
    if owner <= _LAST_SYSTEM_UID or not _logind_removes_ipc():
        return None
    user = next((entry.pw_name for entry in pwd.getpwall() if entry.pw_uid == owner), str(owner))
    return None if os.path.exists(f"/var/lib/systemd/linger/{user}") else user
