"""A worker's side of the rules: what its code has declared, and following what is in force."""

from collections.abc import Iterable, Mapping
from types import EllipsisType
from typing import Any, NamedTuple

from forkmeter import _native
from forkmeter._errors import SegmentError
from forkmeter._log import warn_once
from forkmeter._rules import renamed, schema, slots, store, vetting
from forkmeter._rules.planner import Planner
from forkmeter._rules.quota_terms import Quota
from forkmeter._rules.store import CODE, Content
from forkmeter._segment import attach, complaints, deployment, files
from forkmeter._segment.settings import DEFAULT_APP


class Declaration:
    """Children inherit it, stamp and all, and hold it again in whichever segment they attach to."""

    def __init__(self, content: Content, is_first: bool) -> None:
        self.content = content
        # A process's first word on a kind joins an equal one that is already there, and takes its
        # age. So a recycled worker of an old release does not outrank the workers of a new one.
        self.is_first = is_first


class _Held(NamedTuple):
    declaration: Declaration
    shelf: int
    hold: _native.Hold


_Holds = dict[str, _Held]

declarations: dict[str, Declaration] = {}
_planner: Planner | None = None


def load_rules(kind: str, rules: Iterable[Mapping[str, Any]]) -> list[str]:
    """Replace the app's rules of one kind, for every worker, while this process or a child of it lives.

    A program that was started apart from this one, and has loaded rules of that kind itself, keeps its own.

    Args:
        kind: `flow`, `degrade`, `authority`, `system`, `param` or `quota`.
        rules: In Sentinel's JSON form, such as `[{"resource": "checkout", "count": 100}]`.

    Returns:
        A line for each rule that was dropped as invalid or misspelt, and each unknown field. They are logged too,
        as are warnings of rules that do other than they seem to.

    Raises:
        ValueError: The rules cannot be read, and the old ones stay.
    """
    kind = schema.check_kind(kind)
    vetted = vetting.vet_and_log(kind, rules)
    content = Content(kind, CODE, files.host_monotonic_ns(), vetted.rules)
    if attach.current_settings().app == DEFAULT_APP:
        warn_once("rules loaded in the app 'default' bind every unnamed app on this host; set FORKMETER_APP")

    if (earlier := declarations.get(kind)) is None or earlier.content.rules != vetted.rules:
        declarations[kind] = Declaration(content, is_first=earlier is None)
    _native.refresh()
    return vetted.faults


def _join_an_equal(segment: _native.Segment, declaration: Declaration, own: int = -1) -> _Held | None:
    """Of equal documents the oldest, so that workers which wrote theirs at the same moment end up on one."""
    mine, documents = declaration.content, store.read(segment)
    held = [each for each in documents if each.is_held and each.shelf != own]
    newest = store.newest(store.of_this_deployment(held, ()), mine.kind, CODE)
    for shelf, number, is_held, theirs in sorted(documents, key=lambda document: document.number):
        if shelf == own:
            break
        is_equal = theirs and (theirs.kind, theirs.source, theirs.rules) == (mine.kind, CODE, mine.rules)
        joinable = (
            theirs
            and is_equal
            and is_held
            and (declaration.is_first or not newest or theirs.stamp >= min(newest.stamp, mine.stamp))
        )
        if theirs and joinable and (hold := segment.hold_document(shelf, number)):
            declaration.content, declaration.is_first = theirs, False
            return _Held(declaration, shelf, hold)
    return None


def _declare(segment: _native.Segment, declaration: Declaration, holds: _Holds) -> None:
    kind = declaration.content.kind
    if not (held := _join_an_equal(segment, declaration)):
        content = declaration.content._replace(deployment=deployment.own())
        written = _Held(declaration, *store.write(segment, content, own=_shelves(holds)))
        # This lets go of the process's earlier document, which may be all that outranks an equal one.
        holds[kind] = written
        held = _join_an_equal(segment, declaration, written.shelf) or written
        declaration.is_first = False
    holds[kind] = held


def _disagreement(segment: _native.Segment, kind: str, holds: _Holds) -> list[str]:
    apps, ours = (store.in_force(segment, own).get(kind) for own in (None, _shelves(holds)))
    if not apps or not ours or apps.rules == ours.rules:
        return []
    return [
        f"a program that was started apart from this one has other {kind} rules for this app; each obeys its own, "
        "and `forkmeter rules show` gives the other's while that runs"
    ]


def _shelves(holds: _Holds) -> list[int]:
    return [held.shelf for held in list(holds.values())]


def _follow(segment: _native.Segment, holds: _Holds) -> tuple[Planner | EllipsisType | None, list[str]]:
    """The planner for the rules now in force, or `...` if they cannot be read just now; and warnings."""
    warnings, unshared = [], {}
    for kind in holds.keys() - declarations.keys():
        holds.pop(kind, None)
    for kind, declaration in list(declarations.items()):
        if kind in holds and holds[kind].declaration is declaration:
            continue
        try:
            if segment.path:
                _declare(segment, declaration, holds)
                warnings += _disagreement(segment, kind, holds)
                continue
        except SegmentError as error:
            warnings.append(f"{error}; the {kind} rules bind only the processes that loaded them")
        unshared[kind] = store.identify(declaration.content, None)
    _native.complain(complaints.RULES_UNSHARED, bool(unshared))
    try:
        in_force = store.in_force(segment, _shelves(holds))
    except SegmentError:
        return ..., warnings
    in_force |= {kind: own for kind, own in unshared.items() if in_force.get(kind, own).source == CODE}
    global _planner
    is_needed = slots.added or any(content.rules for content in in_force.values())
    planner = _planner = Planner(in_force, slots.chain()) if is_needed else None
    if planner and planner.has_shared:
        _native.make_leases()
    return planner, warnings + (renamed.warnings(planner) if planner else [])


def rules_about(resource: str) -> list[schema.Rule]:
    """Those that were in force at this process's last call."""
    matchers = planner.matchers.values() if (planner := _planner) else ()
    return [rule for matcher in matchers for rule, _ in matcher(resource)]


def quotas() -> dict[str, Quota]:
    """Those in force, by name."""
    _native.now()  # which follows any change
    return _planner.quotas if _planner else {}


_native.set_hooks(rules=_follow)
