"""Fold a snapshot's series into Sentinel's nodes."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from forkmeter import _native
from forkmeter_collector._snapshot import Snapshot

ROOT = "machine-root"

_Key = TypeVar("_Key", bound=Hashable)


class Figures(NamedTuple):
    """A node's calls in flight, its second window and its minute window."""

    in_flight: int = 0
    passed: int = 0
    blocked: int = 0
    finished: int = 0
    failed: int = 0
    average_ms: float = 0.0
    minute_passed: int = 0
    minute_blocked: int = 0
    minute_failed: int = 0

    @property
    def total(self) -> int:
        return self.passed + self.blocked

    @property
    def minute_total(self) -> int:
        return self.minute_passed + self.minute_blocked


class TreeNode(NamedTuple):
    name: str
    figures: Figures
    children: Sequence["TreeNode"]
    is_entrance: bool = False

    def walk(self) -> Iterator[tuple[int, "TreeNode"]]:
        """Each node with its depth, parents first. A call tree can be deeper than Python's stack."""
        stack = [(0, self)]
        while stack:
            depth, node = stack.pop()
            yield depth, node
            stack += [(depth + 1, child) for child in reversed(node.children)]

    def entrances(self, text: str | None) -> list["TreeNode"]:
        """The entrance of that name, or else those whose names contain it. With no text, the root itself."""
        if not text:
            return [self]
        named = [child for child in self.children if child.name == text]
        return named or [child for child in self.children if text in child.name]


def fold(rows: Iterable[_native.Series]) -> Figures:
    in_flight = passed = blocked = finished = failed = microseconds = 0
    minute_passed = minute_blocked = minute_failed = 0
    for series in rows:
        second, minute = series.second, series.minute
        assert second is not None and minute is not None, "the snapshot was taken without windows"
        in_flight += series.in_flight
        passed += second.passed
        blocked += second.blocked
        finished += second.finished
        failed += second.failed
        microseconds += second.microseconds
        minute_passed += minute.passed
        minute_blocked += minute.blocked
        minute_failed += minute.failed
    average_ms = microseconds / finished / 1000 if finished else 0.0
    return Figures(
        in_flight, passed, blocked, finished, failed, average_ms, minute_passed, minute_blocked, minute_failed
    )


def _fold_by(rows: Iterable[_native.Series], key: Callable[[_native.Series], _Key]) -> dict[_Key, Figures]:
    groups = defaultdict(list)
    for series in rows:
        groups[key(series)].append(series)
    return {name: fold(group) for name, group in groups.items()}


def cluster_nodes(snapshot: Snapshot) -> dict[str, Figures]:
    """One node per resource, over all contexts, by name."""
    return dict(sorted(_fold_by(snapshot.series, lambda series: series.resource).items()))


def origin_nodes(snapshot: Snapshot, resource: str) -> dict[str, Figures]:
    """One node per named caller of the resource, by name."""
    rows = (series for series in snapshot.series if series.resource == resource and series.origin)
    return dict(sorted(_fold_by(rows, lambda series: series.origin).items()))


def inbound_total(snapshot: Snapshot) -> Figures:
    return fold(series for series in snapshot.series if series.inbound)


def _entrance(name: str, children: Sequence[TreeNode]) -> TreeNode:
    """An entrance adds up its direct children, weights their times by passes, and has no errors."""
    sums = Figures._make(map(sum, zip(Figures(), *(child.figures for child in children), strict=True)))
    weighted = sum(child.figures.average_ms * child.figures.passed for child in children)
    average_ms = weighted / sums.passed if sums.passed else 0.0
    return TreeNode(name, sums._replace(average_ms=average_ms, failed=0, minute_failed=0), children, True)


def call_tree(snapshot: Snapshot) -> TreeNode:
    figures = _fold_by(snapshot.series, lambda series: (series.context, series.resource))
    # Keyed by name, so that each node has one parent and no damage can make a loop below the root.
    parents = {(node.context, node.resource): node.parent for node in snapshot.nodes}
    unused = (_native.OVERFLOW, _native.OVERFLOW)
    if unused not in figures:
        parents.pop(unused, None)

    children: defaultdict[tuple[str, str | None], list[TreeNode]] = defaultdict(list)
    for key, parent in sorted(parents.items()):
        context, resource = key
        children[context, parent].append(TreeNode(resource, figures.get(key, Figures()), children[key]))
    entrances = [
        _entrance(context, children[context, None])
        for context in sorted(set(snapshot.contexts))
        if context != _native.OVERFLOW or children[context, None]
    ]
    return _entrance(ROOT, entrances)


def tree_shape(snapshot: Snapshot) -> Iterator[tuple[int, str, str | None]]:
    """Each node's depth, context and resource, parents first. An entrance has depth 0 and no resource."""
    for entrance in call_tree(snapshot).children:
        for depth, node in entrance.walk() if entrance.children else ():
            yield depth, entrance.name, node.name if depth else None
