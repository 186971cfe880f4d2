"""Find, make or replace this process's segment, and fall back to private memory when there is none.

The C core calls `_attach` before the first call, and again whenever its segment stops
being the one under the app's name. Nothing here takes a lock: two threads that attach
at once both succeed, and the later one's attachment stays.
"""

import os
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from forkmeter import _native
from forkmeter._errors import DamagedSegmentError, LayoutError, NoSegmentError, SegmentError
from forkmeter._log import warn_once
from forkmeter._segment import announcing, carrying, complaints, deployment, files, private, upgrade
from forkmeter._segment.settings import (
    DEFAULT_APP,
    DEFAULT_RETIRE_AFTER,
    TEST_APP_VARIABLE,
    Settings,
    Shape,
    checked,
    resolve,
)

# A try is lost only to a process that is replacing the segment, which takes it microseconds.
_TRIES = 8

_configured: dict[str, Any] = {}
_last_segment: object = None
_left: dict[tuple[str, int], carrying.Left] = {}  # by path and identity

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
    retire_after: float | None = None,
    version: str | None = None,
    max_keys: int | None = None,
) -> None:
    """Set this process's settings. Each outranks its `FORKMETER_` variable; `None` changes nothing.

    Args:
        app: The name that the app's processes share, and its `application` label.
        max_series: How many series the segment holds before calls count as overflow.
        max_workers: How many processes the app is expected to have at most.
        buckets: The duration histogram's upper bounds, in seconds.
        group: A group that may read the segment, for a collector run by another user.
        group_writable: Whether that group may also write to it.
        detailed_traffic_size: Whether traffic includes headers. `forkmeter config` outranks this.
        retire_after: For how many seconds a series must be idle before its room can go to another.
        version: The app's release, which `forkmeter_app_info` shows while it has live workers.
        max_keys: How many budgets quotas can have at one time. A key has one for each limit that binds it.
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
    before, path = _native.attached(), files.path_of(settings.app)
    _attach_somewhere(settings, warnings)
    now = _native.attached()
    has_moved = before and now and (before.path, before.identity) != (now.path, now.identity)
    if before and has_moved and before.path in ("", path) and not before.is_discarded:
        _left.setdefault((before.path, before.identity), carrying.Left(before, path))
    if now and now.path:
        private.withdraw()
    else:
        private.announce(settings.app)
    warnings += _tend()


def _attach_somewhere(settings: Settings, warnings: list[str]) -> None:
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
            _take_a_lane(files.map_private(settings.shape), settings)
        except OSError as error:
            files.reraise_unless_from_the_system(error)
            warnings.append(f"cannot count even privately: {error.strerror}")


def _take_a_lane(segment: _native.Segment, settings: Settings) -> bool:
    return _native.attach(segment, settings.detailed_traffic_size, deployment.marked())


def _tend() -> list[str]:
    """Bring in what other segments have for this process's, and say when to be called again."""
    settings, segment, warnings = current_settings(), _native.attached(), []
    old_path = files.old_path_of(settings.app)
    if segment and segment.path == files.path_of(settings.app):
        for key, left in _left.copy().items():
            if left.path != segment.path or left.carry_into(segment):
                _left.pop(key, None)
        try:
            with suppress(NoSegmentError), files.opened(old_path, os.O_RDWR) as fd:
                _refuse_untrusted(fd, old_path, settings)
                upgrade.tend(settings.app, segment, fd)
        except SegmentError as error:
            warnings.append(
                f"{error}; its totals are not carried over, and its rules do not bind this process"
            )
        except OSError as error:
            files.reraise_unless_from_the_system(error)
            warnings.append(f"cannot take over {old_path}: {error.strerror}")
    _native.set_hooks(tend_while=bool(_left) or os.fsencode(old_path))
    return warnings


def _report(warnings: list[str]) -> None:
    for warning in warnings:
        warn_once(warning)
    if version := current_settings().version:
        announcing.VERSION.say(version.encode())
    for listener in upon_use:
        listener()
    global _last_segment
    if (segment := _native.attached()) and (segment.path, segment.identity) != _last_segment:
        _last_segment = segment.path, segment.identity
        for listener in after_attaching:
            listener()


def _shape_beside_the_first_release(settings: Settings, warnings: list[str]) -> Shape:
    """Histograms add up only if their buckets agree, so running workers' buckets win here too."""
    with suppress(SegmentError):
        if (old := upgrade.open_old(settings.app)) and old.shape[2] != settings.buckets and old.is_in_use():
            warnings.append(_lost_to(old.path, [f"buckets={old.shape[2]}"]))
            return settings.shape._replace(buckets=old.shape[2])
    return settings.shape


def _lost_to(path: str, kept: Iterable[str]) -> str:
    return (
        f"other processes are using {path}, so it keeps {', '.join(kept)}; "
        "stop them all or run `forkmeter reset` to apply the new settings"
    )


def _attach_shared(settings: Settings, warnings: list[str]) -> None:
    path, shape = files.path_of(settings.app), _shape_beside_the_first_release(settings, warnings)
    before = _native.attached()
    # A worker that wakes after another has carried the totals over has no news.
    was_lost = bool(before and before.path == path and not before.is_discarded and not before.carried_to)
    for attempt in range(_TRIES):
        try:
            with files.opened(path, os.O_RDWR) as fd:
                if segment := _join(fd, settings, shape, warnings):
                    if was_lost and not (before and before.identity == segment.identity):
                        segment.note(_native.TROUBLE_SEGMENT_REPLACED)
                    return
        except NoSegmentError:
            files.create(settings.app, shape)
        except FileNotFoundError:
            pass
        except DamagedSegmentError:
            before, was_lost = None, True
            _native.pause_briefly()
        else:
            if attempt:
                _native.pause_briefly()
    raise SegmentError(f"another process is in the middle of replacing {path}")


def _join(fd: int, settings: Settings, wanted: Shape, warnings: list[str]) -> _native.Segment | None:
    """Attach to the file open as `fd`. `None`, or `DamagedSegmentError`, if it was replaced."""
    path = files.path_of(settings.app)
    _refuse_untrusted(fd, path, settings)
    try:
        segment = files.map_for_writing(fd, settings.app)
    except (DamagedSegmentError, LayoutError) as error:
        if _native.discard(fd, path, isinstance(error, DamagedSegmentError)) == "in use":
            raise LayoutError(f"{error}, and other processes are still using it") from None
        warnings.append(f"{error}; starting a new segment")
        if isinstance(error, DamagedSegmentError):
            raise
        return None

    shape, is_test = Shape(*segment.shape), TEST_APP_VARIABLE in os.environ
    if not is_test and shape != wanted:
        if _native.discard(fd, path, False) != "in use":
            return None
        kept = [f"{name}={old}" for name, old in shape._asdict().items() if old != getattr(wanted, name)]
        warnings.append(_lost_to(path, [each for each in kept if "compact" not in each] or ["its size"]))
    # A one-off command that names no time must not shorten the one that the running app has named.
    if settings.retire_after or not (is_test or _native.is_in_use(fd)):
        segment.retire_after = settings.retire_after or DEFAULT_RETIRE_AFTER
    warnings += _share(fd, settings)
    if not _take_a_lane(segment, settings):
        return None
    _native.complain(complaints.SETTINGS_IGNORED, not is_test and shape != settings.shape)
    return segment


def _refuse_untrusted(fd: int, path: str, settings: Settings) -> None:
    files.refuse_if_public(fd, path)
    file = os.fstat(fd)
    if file.st_uid in (os.geteuid(), 0):
        return
    if (
        settings.group_writable
        and settings.group is not None
        and file.st_gid == files.group_id(settings.group)
    ):
        return
    raise SegmentError(f"{path} belongs to another user (uid {file.st_uid})")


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


_native.set_hooks(attach=_attach, report=_report, tend=_tend)
