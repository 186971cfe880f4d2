"""Where each endpoint's time goes: its inner calls as a tree, and its own time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from operator import lt
from typing import NamedTuple

from forkmeter import _native
from forkmeter._segment import builtin
from forkmeter._segment.interface import Readable

OUTSIDE = ""  # the endpoint of calls that are made in no request
DEEPEST = 32


class Key(NamedTuple):
    """An endpoint's own row has no parent and no resource."""

    endpoint: str
    parent: str = ""
    resource: str = ""


class Totals(NamedTuple):
    calls: int = 0
    errors: int = 0
    seconds: float = 0
    own_seconds: float = 0  # only an endpoint has any
    batched: int = 0  # those of `calls` that only a `count` above 1 stands for


Rows = Mapping[Key, Totals]


def read_rows(segment: Readable) -> Rows:
    stored = builtin.read(segment, _native.BREAKDOWN.encode(), len(Key._fields), len(Totals._fields))
    return {key: totals_of(*map(int, cells)) for names, cells in stored.items() if (key := _sound(names))}


def _sound(names: tuple[str, ...] | None) -> Key | None:
    """Only damage gives a row a parent and no resource, and it would be served as a second one of its endpoint."""
    return Key(*names) if names and (names[2] or not names[1]) else None


def key_of(labels: bytes) -> Key | None:
    return _sound(builtin.labels_in(labels, len(Key._fields)))


def totals_of(calls: int, errors: int, ticks: int, own_ticks: int, batched: int) -> Totals:
    per_second = 10**9 // _native.TICK_NS
    return Totals(calls, errors, ticks / per_second, own_ticks / per_second, batched)


def since(before: Rows, now: Rows) -> Rows:
    """A row that has fallen was retired or reset meanwhile, and all of it is new."""
    changes = {}
    for key, totals in now.items():
        earlier = before.get(key, Totals())
        if any(map(lt, totals, earlier)):
            changes[key] = totals
        elif totals != earlier:
            changes[key] = Totals(*(new - old for new, old in zip(totals, earlier, strict=True)))  # type: ignore[arg-type]
    return changes


@dataclass
class Branch:
    """A resource under one parent. Rows know one parent only, so a resource's inner calls are listed once."""

    resource: str
    totals: Totals
    calls_per_parent: float | None = None  # a batch is one
    inner: list["Branch"] = field(default_factory=list)
    is_recursive: bool = False  # its time is already in a call of the same resource above it
    has_other_parents: bool = False  # `inner` then covers them all, or is listed under one of those
    is_cut: bool = False  # it lies too deep to have its inner calls listed here

    def walk(self, depth: int = 0) -> Iterator[tuple[int, "Branch"]]:
        """All that is below it, parents first."""
        for branch in self.inner:
            yield depth, branch
            yield from branch.walk(depth + 1)


class _Tree:
    def __init__(self, endpoint: str, rows: Rows) -> None:
        self._below: dict[str, list[tuple[str, Totals]]] = {}
        self._above: dict[str, list[Totals]] = {endpoint: [rows.get(Key(endpoint), Totals())]}
        for key, totals in sorted(rows.items(), key=lambda row: (-row[1].seconds, row[0])):
            if key.resource:
                self._below.setdefault(key.parent, []).append((key.resource, totals))
                self._above.setdefault(key.resource, []).append(totals)
        self._listed: set[str] = set()
        self.root = Branch(endpoint, self._above[endpoint][0])
        self._fill(self.root, ())
        # Parents that are in no row themselves: not in a request, not finished yet, or cut off above.
        for parent in sorted(self._below, key=lambda parent: parent in self._above):
            if parent not in self._listed:
                self.root.inner.append(self._fill(Branch(parent, Totals()), (endpoint,)))

    def _fill(self, branch: Branch, path: tuple[str, ...]) -> Branch:
        name = branch.resource
        branch.is_recursive = name in path and name != _native.OVERFLOW
        if name not in self._below or branch.is_recursive:
            return branch
        recursions = sum(resource == name for resource, _ in self._below[name])
        branch.has_other_parents = bool(path) and len(self._above.get(name, ())) - recursions > 1
        branch.is_cut = len(path) >= DEEPEST and name not in self._listed
        if name not in self._listed and not branch.is_cut:
            self._listed.add(name)
            # Outside any request, a call with no parent is in no row, so their number is not known.
            calls = sum(totals.calls for totals in self._above.get(name, ()) if self.root.resource != OUTSIDE)
            for resource, totals in self._below[name]:
                each = (totals.calls - totals.batched) / calls if calls else None
                branch.inner.append(self._fill(Branch(resource, totals, each), (*path, name)))
        return branch


def breakdown(rows: Rows) -> list[Branch]:
    """A tree for each endpoint, those with the most time first, and `OUTSIDE` last."""
    by_endpoint: dict[str, dict[Key, Totals]] = {}
    for key, totals in rows.items():
        by_endpoint.setdefault(key.endpoint, {})[key] = totals
    roots = [_Tree(endpoint, its_rows).root for endpoint, its_rows in by_endpoint.items()]
    return sorted(roots, key=lambda root: (root.resource == OUTSIDE, -root.totals.seconds, root.resource))
