"""Every change that an operator can make to a running app. Each raises `SegmentError` if it cannot be made."""

import os
from collections.abc import Mapping

from forkmeter._rules import store
from forkmeter._segment import files, upgrade
from forkmeter._segment.interface import Writable
from forkmeter_collector._rules import Rule


def _segments(app: str) -> list[Writable[object]]:
    """During an upgrade from the first release there are two, the old one first."""
    files.refuse_unless_writable(files.path_of(app))
    segments: list[Writable[object]] = []
    for segment in upgrade.open_each(app):
        if segment.path == files.path_of(app):
            segments.append(files.map_for_control(app))
        else:
            files.refuse_unless_writable(segment.path)
            segments += filter(None, [upgrade.open_old(app, os.O_RDWR)])
    return segments or [files.map_for_control(app)]


def set_rules(app: str, by_kind: Mapping[str, list[Rule] | None], *, from_file: bool = False) -> list[str]:
    """Override the app's own rules of each kind, or stop doing so for `None`. Returns the kinds that changed.

    A watched file acts only where it says something new, so a restarted collector undoes no later change.
    """
    *earlier, segment = _segments(app)
    for old in earlier:
        store.copy_operators(old, segment)
    changed = [
        kind
        for kind, rules in by_kind.items()
        if store.set_by_operator(segment, kind, rules, from_file=from_file)
    ]
    for old in earlier:
        store.copy_operators(segment, old)
    return changed


def set_switch(app: str, is_on: bool) -> None:
    for segment in _segments(app):
        segment.switched_on = is_on


def set_detailed_traffic_size(app: str, choice: bool | None) -> None:
    """`None` leaves it to the app."""
    for segment in _segments(app):
        segment.detailed_traffic_size = choice


def reset(app: str) -> None:
    """Start the app's figures again from zero."""
    files.remove(app)
