"""The apps' own metrics: which of their definitions count."""

from collections.abc import Iterable, Iterator, Sequence

from forkmeter._prometheus.storage import Family, merged
from forkmeter_collector._errors import warn_once
from forkmeter_collector._values import Snapshot

__all__ = ["Family", "merged", "own_families"]


def _in_use(families: Iterable[Family], app: str) -> Iterator[Family]:
    """Of an app's definitions of one name, the newest, and older ones whose labels keep them apart from it."""
    kinds: dict[str, str] = {}
    labelled: set[tuple[str, frozenset[str]]] = set()
    for family in sorted(families, key=lambda family: -family.declared):
        name, kind, _, label_names, *_ = family.definition
        shape = name, frozenset(label_names)
        if kinds.setdefault(name, kind) == kind and shape not in labelled:
            labelled.add(shape)
            yield family
        elif family.samples:
            warn_once(f"app {app} has redefined {name!r}; only the newest definition is served")


def own_families(snapshot: Snapshot) -> Sequence[Family]:
    return tuple(sorted(_in_use(snapshot.custom, snapshot.app), key=lambda family: family.definition))
