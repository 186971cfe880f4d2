"""Find, make or replace this process's segment, and fall back to private memory when there is none.

The C core calls `_attach` before the first call, and again whenever its segment stops
being the one under the app's name. Nothing here takes a lock: two threads that attach
at once both succeed, and the later one's attachment stays.
"""

import os
import stat
from collections.abc import Callable, Iterable
from typing import Any

from forkmeter import _native
from forkmeter._errors import DamagedSegmentError, LayoutError, NoSegmentError, SegmentError
from forkmeter._log import warn_once
from forkmeter._segment import files
from forkmeter._segment.settings import DEFAULT_APP, TEST_APP_VARIABLE, Settings, Shape, checked, resolve

# A try is lost only to a process that is replacing the segment, which takes it microseconds.
_TRIES = 8
_LONG_IDLE_SECONDS = 3600

_configured: dict[str, Any] = {}
_last_segment: object = None

# Called when this process, or the one that it was forked from, first comes to a segment.
after_attaching: list[Callable[[], None]] = []
# Called whenever this process attaches. Unlike those above, these are no reason to make a segment.
upon_use: list[Callable[[], None]] = []


def configure(
    *,
    app: str | None = None,
    max_series: int | None = None,
    max_workers: int | None = None,
    buckets: Iterable[float] | None = None,
    group: str | int | None = None,
    group_writable: bool | None = None,
    detailed_traffic_size: bool | None = None,
) -> None:
    """Set this process's settings. Each outranks its `FORKMETER_` variable; `None` changes nothing.

    Args:
        app: The name that the app's processes share, and its `application` label.
        max_series: How many series the segment holds before calls count as overflow.
        max_workers: How many processes get a lane of their own.
        buckets: The duration histogram's upper bounds, in seconds.
        group: A group that may read the segment, for a collector run by another user.
        group_writable: Whether that group may also write to it.
        detailed_traffic_size: Whether traffic includes headers. `forkmeter config` outranks this.
    """
    given = checked(locals())
    before = current_settings()
    _configured.update(given)
    if current_settings() != before:
        _native.detach()
        if after_attaching and current_settings().app != DEFAULT_APP:
            _native.refresh()  # the app's own metrics show even if nothing is ever recorded


def current_settings() -> Settings:
    return resolve(_configured)[0]


def _attach() -> list[str]:
    """Attach to something, and return what the app's operator should be told."""
    while True:
        settings, warnings = resolve(_configured)
        _attach_with(settings, warnings)
        if current_settings() == settings:  # or another thread has meanwhile called configure()
            return warnings


def _attach_with(settings: Settings, warnings: list[str]) -> None:
    try:
        _attach_shared(settings, warnings)
        return
    except SegmentError as error:
        cause = str(error)
    except OSError as error:
        files.reraise_unless_from_the_system(error)
        cause = f"cannot make or map {files.path_of(settings.app)}: {error.strerror}"
    warnings.append(f"{cause}; this process counts privately until that is mended (see `forkmeter doctor`)")
    if (segment := _native.attached()) is None or segment.path:
        try:
            _native.attach(files.map_private(settings.shape), settings.detailed_traffic_size)
        except OSError as error:
            files.reraise_unless_from_the_system(error)
            warnings.append(f"cannot count even privately: {error.strerror}")


def _report(warnings: list[str]) -> None:
    for warning in warnings:
        warn_once(warning)
    for listener in upon_use:
        listener()
    global _last_segment
    if (segment := _native.attached()) and (segment.path, segment.identity) != _last_segment:
        _last_segment = segment.path, segment.identity
        for listener in after_attaching:
            listener()


def _attach_shared(settings: Settings, warnings: list[str]) -> None:
    for attempt in range(_TRIES):
        try:
            with files.opened(settings.app, os.O_RDWR) as fd:
                if _join(fd, settings, warnings):
                    return
        except NoSegmentError:
            files.create(settings.app, settings.shape)
        except FileNotFoundError:
            pass
        else:
            if attempt:
                _native.pause_briefly()
    raise SegmentError(f"another process is in the middle of replacing {files.path_of(settings.app)}")


def _join(fd: int, settings: Settings, warnings: list[str]) -> bool:
    """Attach to the file open as `fd`. False if it was replaced, by this process or another."""
    path = files.path_of(settings.app)
    _refuse_untrusted(fd, settings)
    try:
        segment = files.map_for_writing(fd, settings.app)
    except (DamagedSegmentError, LayoutError) as error:
        if _native.discard(fd, path, isinstance(error, DamagedSegmentError)) == "in use":
            raise LayoutError(f"{error}, and other processes are still using it") from None
        warnings.append(f"{error}; starting a new segment")
        return False

    shape = Shape(*segment.shape)
    if TEST_APP_VARIABLE not in os.environ and (shape != settings.shape or _is_stale(fd, segment)):
        if _native.discard(fd, path, False) != "in use":
            return False
        if shape != settings.shape:
            kept = [
                f"{name}={old}" for name, old in shape._asdict().items() if old != getattr(settings, name)
            ]
            warnings.append(
                f"other processes are using {path}, so it keeps {', '.join(kept)}; "
                "stop them all or run `forkmeter reset` to apply the new settings"
            )
    warnings += _share(fd, settings)
    return _native.attach(segment, settings.detailed_traffic_size)


def _refuse_untrusted(fd: int, settings: Settings) -> None:
    files.refuse_if_public(fd, settings.app)
    file = os.fstat(fd)
    if file.st_uid in (os.geteuid(), 0):
        return
    if (
        settings.group_writable
        and settings.group is not None
        and file.st_gid == files.group_id(settings.group)
    ):
        return
    raise SegmentError(f"{files.path_of(settings.app)} belongs to another user (uid {file.st_uid})")


def _is_stale(fd: int, segment: _native.Segment) -> bool:
    """Whether the segment is about full, mostly of series that nobody uses any more."""
    if segment.series_taken < Shape(*segment.shape).max_series * 7 // 8 or _native.is_in_use(fd):
        return False
    try:
        reading = segment.read(False)
    except DamagedSegmentError:
        return True
    long_ago = reading.now_ns // 10**9 - _LONG_IDLE_SECONDS
    return sum(series.last_second < long_ago for series in reading.series) > len(reading.series) / 2


def _share(fd: int, settings: Settings) -> list[str]:
    """Let the configured group in. Returns a warning if that fails."""
    if settings.group is None:
        return []
    file, mode = os.fstat(fd), 0o660 if settings.group_writable else 0o640
    try:
        gid = files.group_id(settings.group)
        if (file.st_gid, stat.S_IMODE(file.st_mode)) != (gid, mode):
            os.fchown(fd, -1, gid)
            os.fchmod(fd, mode)
    except SegmentError as error:
        cause = str(error)
    except (OSError, OverflowError):
        cause = "this user is not in the group, or does not own the file"
    else:
        return []
    return [f"cannot open {files.path_of(settings.app)} to group {settings.group!r}: {cause}"]


_native.set_hooks(attach=_attach, report=_report)
