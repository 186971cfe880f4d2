"""A snapshot as Sentinel's nodes and call tree."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from forkmeter_collector._grouping import Key, SeriesGroups, group, lately_used
from forkmeter_collector._values import OVERFLOW, Snapshot, Window

ROOT = "machine-root"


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


def _figures(in_flight: int, second: Window, minute: Window) -> Figures:
    passed, blocked, finished, failed, microseconds = second
    average_ms = microseconds / finished / 1000 if finished else 0.0
    return Figures(
        in_flight, passed, blocked, finished, failed, average_ms, minute.passed, minute.blocked, minute.failed
    )


def _nodes(groups: SeriesGroups) -> dict[Key, Figures]:
    return dict(zip(groups.keys, map(_figures, groups.in_flight, groups.second, groups.minute), strict=True))


def _by_name(groups: SeriesGroups) -> Mapping[str, Figures]:
    return {name: figures for (name,), figures in sorted(_nodes(groups).items())}


def cluster_nodes(snapshot: Snapshot) -> Mapping[str, Figures]:
    """One node per resource, over all contexts, by name."""
    return _by_name(group(snapshot, "resource"))


def cluster_node(snapshot: Snapshot, resource: str) -> Figures | None:
    return _nodes(group(snapshot, where=lambda series: series.resource == resource)).get(())


def origin_nodes(snapshot: Snapshot, resource: str) -> Mapping[str, Figures]:
    """One node per named caller of the resource, by name."""
    return _by_name(
        group(snapshot, "origin", where=lambda series: series.resource == resource and series.origin)
    )


def inbound_total(snapshot: Snapshot) -> Figures:
    return _nodes(group(snapshot, where=lambda series: series.inbound)).get((), Figures())


def _entrance(name: str, children: Sequence[TreeNode]) -> TreeNode:
    """An entrance adds up its direct children, weights their times by passes, and has no errors."""
    sums = Figures._make(map(sum, zip(Figures(), *(child.figures for child in children), strict=True)))
    weighted = sum(child.figures.average_ms * child.figures.passed for child in children)
    average_ms = weighted / sums.passed if sums.passed else 0.0
    return TreeNode(name, sums._replace(average_ms=average_ms, failed=0, minute_failed=0), children, True)


def call_tree(snapshot: Snapshot) -> TreeNode:
    return _tree(snapshot, _nodes(group(lately_used(snapshot), "context", "resource")))


def _tree(snapshot: Snapshot, figures: Mapping[Key, Figures]) -> TreeNode:
    # Keyed by name, so that each node has one parent and no damage can make a loop below the root.
    parents = {(node.context, node.resource): node.parent for node in snapshot.nodes}
    if not any(each.resource == OVERFLOW == each.context for each in snapshot.series):
        parents.pop((OVERFLOW, OVERFLOW), None)

    children: defaultdict[tuple[str, str | None], list[TreeNode]] = defaultdict(list)
    for key, parent in sorted(parents.items()):
        context, resource = key
        children[context, parent].append(TreeNode(resource, figures.get(key, Figures()), children[key]))
    entrances = [
        _entrance(context, children[context, None])
        for context in sorted(set(snapshot.contexts))
        if context != OVERFLOW or children[context, None]
    ]
    return _entrance(ROOT, entrances)


def tree_shape(snapshot: Snapshot) -> Iterator[tuple[int, str, str | None]]:
    """Each node's depth, context and resource, parents first. An entrance has depth 0 and no resource."""
    for entrance in _tree(snapshot, {}).children:
        for depth, node in entrance.walk() if entrance.children else ():
            yield depth, entrance.name, node.name if depth else None
