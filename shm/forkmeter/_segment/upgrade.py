"""Living beside the first release, whose workers keep a segment of layout 1 under the app's plain name.

While any of them lives, readers add both segments up, and workers of this release keep the operator's choices alike
in both. Then one of these carries the old totals over and removes the old file. It carries them before the name goes,
so that a kill loses nothing; readers leave that copy out for as long as they find the file.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from forkmeter import _native
from forkmeter._errors import DamagedSegmentError, NoSegmentError, SegmentError
from forkmeter._prometheus import storage
from forkmeter._rules import store
from forkmeter._segment import carrying, files
from forkmeter._segment.interface import Readable, SampleRow, StoredFamily

if TYPE_CHECKING:
    from forkmeter._segment import layout1

# Added to the old segment's numbers, to keep them apart from the new one's.
OLD_ORDINALS = 1 << 60
OLD_LANES = 10_000

_Row = TypeVar("_Row", bound=tuple[object, ...])

# The old file's identity and choices when this process last looked.
_last_seen: tuple[int, bool, bool | None] | None = None


def open_old(app: str, flags: int = os.O_RDONLY) -> "layout1.Segment | None":
    """The app's segment of layout 1, if it has one."""
    path = files.old_path_of(app)
    try:
        with files.opened(path, flags) as fd:
            from forkmeter._segment import layout1

            files.refuse_if_public(fd, path)
            return layout1.Segment(os.dup(fd), path, files.time_shift())
    except NoSegmentError:
        return None


def open_each(app: str) -> list[Readable]:
    """The app's one or two segments, the old one first. Raises `NoSegmentError` if it has none."""
    # The old one is opened first: if it is gone by then, all its totals are in the new one.
    try:
        old = open_old(app)
    except SegmentError as error:
        # Beside a sound segment, what has the old name may be anybody's file.
        with suppress(NoSegmentError):
            return [files.map_for_reading(app)]
        raise error
    try:
        return [*filter(None, [old]), files.map_for_reading(app)]
    except NoSegmentError:
        if old:
            return [old]
        raise


def _changed(row: _Row, **changes: object) -> _Row:
    names: tuple[str, ...] = row.__match_args__  # type: ignore[attr-defined]
    return type(row)([changes.get(name, value) for name, value in zip(names, row, strict=True)])


def read(segments: list[Readable], windows: bool) -> _native.Reading:
    """One reading of what `open_each` gave. The old durations are left out if their buckets differ."""
    if len(segments) == 1:
        return segments[0].read(windows)
    old, new = segments
    return joined(old.read(windows), new.read(windows, old.identity), old.shape[2], new.shape[2])


def joined(
    earlier: _native.Reading,
    reading: _native.Reading,
    old_bounds: tuple[float, ...],
    bounds: tuple[float, ...],
) -> _native.Reading:
    durations = {} if old_bounds == bounds else {"ticks": 0, "buckets": (0,) * (len(bounds) + 1)}
    series = [_changed(row, ordinal=row.ordinal + OLD_ORDINALS, **durations) for row in earlier.series]
    lanes = [
        _changed(
            lane,
            number=lane.number + OLD_LANES,
            calls=tuple((ordinal + OLD_ORDINALS, start) for ordinal, start in lane.calls),
        )
        for lane in earlier.lanes
    ]
    known = {node[:2] for node in reading.nodes}
    return _changed(
        reading,
        contexts=list(dict.fromkeys(earlier.contexts + reading.contexts)),
        nodes=reading.nodes + [node for node in earlier.nodes if node[:2] not in known],
        series=series + reading.series,
        lanes=reading.lanes + lanes,
    )


def read_samples(segments: list[Readable], descriptor: bytes | None) -> dict[bytes, list[SampleRow]]:
    if len(segments) == 1:
        return segments[0].read_samples(descriptor)
    old, new = segments
    families = new.read_samples(descriptor, old.identity)
    for stored, rows in old.read_samples(descriptor).items():
        if definition := storage.read_definition(stored):
            families.setdefault(stored, []).extend(storage.as_earlier(definition, rows, OLD_LANES))
    return families


def read_tables(
    segments: list[Readable], descriptor: bytes | None, table_for: Callable[[bytes], _native.Table | None]
) -> dict[bytes, StoredFamily]:
    """As `Segment.read_tables`, for what `open_each` gave."""
    *others, last = segments
    if not isinstance(last, _native.Segment):
        return {each: (table_for(each), rows, (0, 0)) for each, rows in last.read_samples(descriptor).items()}
    families = last.read_tables(descriptor, table_for, others[0].identity if others else 0)
    for stored, rows in others[0].read_samples(descriptor).items() if others else ():
        if definition := storage.read_definition(stored):
            _, its_rows, _ = families.setdefault(stored, (table_for(stored), [], (0, 0)))
            its_rows += storage.as_earlier(definition, rows, OLD_LANES)
    return families


def ordinals_in(segments: list[Readable], ordinals: Iterable[int]) -> list[tuple[int, ...]]:
    """For each segment, those of a reading's ordinals that are its own, as it knows them."""
    given = tuple(ordinals)
    old = tuple(ordinal - OLD_ORDINALS for ordinal in given if ordinal >= OLD_ORDINALS)
    return [given] if len(segments) == 1 else [old, tuple(each for each in given if each < OLD_ORDINALS)]


def _keep_alike(old: "layout1.Segment", new: _native.Segment) -> None:
    """The first release's commands change only the old segment, and an old worker can make a fresh one."""
    global _last_seen
    seen = old.identity, old.switched_on, old.detailed_traffic_size
    if not _last_seen or _last_seen[0] != old.identity:
        carrying.carry_choices(old, new)
        if old.switched_on != new.switched_on:
            old.switched_on = new.switched_on
        old.detailed_traffic_size = new.detailed_traffic_size
    elif seen != _last_seen:
        _, new.switched_on, new.detailed_traffic_size = seen
    _last_seen = old.identity, old.switched_on, old.detailed_traffic_size
    store.copy_operators(old, new)
    store.copy_operators(new, old)


def _take_over(old: "layout1.Segment", new: _native.Segment, fd: int) -> None:
    began = old.now_ns // 10**9
    with carrying.filling(new):
        carrying.carry_calls(old, new)
        carrying.carry_own_metrics(old, old.identity, with_gauges=True)
        if (
            _native.discard(fd, old.path, False) == "discarded"
        ):  # an old worker may have come and gone meanwhile
            carrying.carry_calls(old, new, began - 1)
            carrying.carry_own_metrics(old, old.identity, with_gauges=True)


def tend(app: str, new: _native.Segment, fd: int) -> None:
    """A worker's look at the old file, which is open as `fd` and trusted."""
    from forkmeter._segment import layout1

    try:
        old = layout1.Segment(os.dup(fd), files.old_path_of(app), files.time_shift())
        _keep_alike(old, new)
        if not old.is_in_use() and not carrying.is_filling(new):
            _take_over(old, new, fd)
    except DamagedSegmentError:
        if _native.discard(fd, files.old_path_of(app), False) == "discarded":
            new.note(_native.TROUBLE_SEGMENT_REPLACED)
