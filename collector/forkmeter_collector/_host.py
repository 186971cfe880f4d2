"""What this host says about the segments' files: which there are, their room, and what threatens them."""

import configparser
import os
import pwd
import shutil
import stat
from collections.abc import Sequence
from pathlib import Path

from forkmeter import _native
from forkmeter._segment import files
from forkmeter._segment.files import DIRECTORY, list_apps
from forkmeter._segment.settings import Settings, parse_flag
from forkmeter_collector._values import Snapshot

__all__ = ["DIRECTORY", "is_in_use", "is_trusted", "list_apps", "removed_at_logout_of", "room"]

_LAST_SYSTEM_UID = 999
_SYSTEMD_DIRECTORIES = ["/usr/lib/systemd", "/usr/local/lib/systemd", "/run/systemd", "/etc/systemd"]


def is_in_use(app: str) -> bool:
    """Whether a live worker has the app's segment. Raises `SegmentError` if it cannot be opened."""
    with files.opened(app, os.O_RDONLY) as fd:
        return _native.is_in_use(fd)


def is_trusted(app: str) -> bool:
    """Whether what has the segment's name is a regular file that is closed to other users."""
    mode = os.lstat(files.path_of(app)).st_mode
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
    owner = os.lstat(files.path_of(app)).st_uid
    if owner <= _LAST_SYSTEM_UID or not _logind_removes_ipc():
        return None
    user = next((entry.pw_name for entry in pwd.getpwall() if entry.pw_uid == owner), str(owner))
    return None if os.path.exists(f"/var/lib/systemd/linger/{user}") else user
