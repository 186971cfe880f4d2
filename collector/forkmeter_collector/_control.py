"""Every change that an operator can make to a running app. Each raises `SegmentError` if it cannot be made."""

from collections.abc import Mapping

from forkmeter._rules import store
from forkmeter._segment import files
from forkmeter_collector._rules import Rule


def set_rules(app: str, by_kind: Mapping[str, list[Rule] | None], *, from_file: bool = False) -> list[str]:
    """Override the app's own rules of each kind, or stop doing so for `None`. Returns the kinds that changed.

    A watched file acts only where it says something new, so a restarted collector undoes no later change.
    """
    segment = files.map_for_control(app)
    return [
        kind
        for kind, rules in by_kind.items()
        if store.set_by_operator(segment, kind, rules, from_file=from_file)
    ]


def set_switch(app: str, is_on: bool) -> None:
    files.map_for_control(app).switched_on = is_on


def set_detailed_traffic_size(app: str, choice: bool | None) -> None:
    """`None` leaves it to the app."""
    files.map_for_control(app).detailed_traffic_size = choice


def reset(app: str) -> None:
    """Start the app's figures again from zero."""
    files.remove(app)
