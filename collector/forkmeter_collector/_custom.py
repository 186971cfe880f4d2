"""The apps' own metrics, as they are served."""

from collections.abc import Sequence

from forkmeter._prometheus import families
from forkmeter._prometheus.folding import Family
from forkmeter._prometheus.storage import Definition, merged
from forkmeter_collector._errors import warn_once
from forkmeter_collector._values import Snapshot

__all__ = ["Definition", "Family", "merged", "own_families"]


def own_families(snapshot: Snapshot) -> Sequence[Family]:
    served, hidden = families.choose(snapshot.custom)
    for family in hidden:
        if any(block.table for block in family.blocks):
            name = family.definition.name
            warn_once(f"app {snapshot.app} has several definitions of {name!r}, and only one is served")
    return tuple(served)
