"""A worker's side of the rules: what its code has declared, and following what is in force."""

from collections.abc import Iterable, Mapping
from types import EllipsisType
from typing import Any

from forkmeter import _native
from forkmeter._errors import SegmentError
from forkmeter._log import warn, warn_once
from forkmeter._rules import schema, slots, store
from forkmeter._rules.planner import Planner
from forkmeter._rules.store import CODE, Content
from forkmeter._segment import attach, complaints, files
from forkmeter._segment.settings import DEFAULT_APP


class Declaration:
    """Children inherit it, stamp and all, and hold it again in whichever segment they attach to."""

    def __init__(self, content: Content, is_first: bool) -> None:
        self.content = content
        # A process's first word on a kind joins an equal one that is already there, and takes its
        # age. So a recycled worker of an old release does not outrank the workers of a new one.
        self.is_first = is_first


_Holds = dict[str, tuple[Declaration, _native.Hold]]

declarations: dict[str, Declaration] = {}


def load_rules(kind: str, rules: Iterable[Mapping[str, Any]]) -> list[str]:
    """Replace the app's rules of one kind, for every worker, while this process or a child of it lives.

    Args:
        kind: `flow`, `degrade`, `authority`, `system` or `param`.
        rules: In Sentinel's JSON form, such as `[{"resource": "checkout", "count": 100}]`.

    Returns:
        A line for each invalid rule that was dropped and each unknown field. They are logged too.

    Raises:
        ValueError: The rules cannot be read, and the old ones stay.
    """
    kind = schema.check_kind(kind)
    is_list = isinstance(rules, Iterable) and not isinstance(rules, Mapping | str | bytes)
    parsed = schema.parse(kind, list(rules) if is_list else rules)
    content = Content(kind, CODE, files.host_monotonic_ns(), parsed.rules)
    store.check_size(kind, parsed.rules)
    for note in parsed.notes:
        warn(note)
    if attach.current_settings().app == DEFAULT_APP:
        warn_once("rules loaded in the app 'default' bind every unnamed app on this host; set FORKMETER_APP")

    if (earlier := declarations.get(kind)) is None or earlier.content.rules != parsed.rules:
        declarations[kind] = Declaration(content, is_first=earlier is None)
    _native.refresh()
    return parsed.notes


def _join_an_equal(segment: _native.Segment, declaration: Declaration, own: int = -1) -> _native.Hold | None:
    """Of equal documents the oldest, so that workers which wrote theirs at the same moment end up on one."""
    mine, documents = declaration.content, store.read(segment)
    newest = store.newest((each for each in documents if each.is_held and each.shelf != own), mine.kind, CODE)
    for shelf, number, is_held, theirs in sorted(documents, key=lambda document: document.number):
        if shelf == own:
            break
        is_equal = theirs and (theirs.kind, theirs.source, theirs.rules) == (mine.kind, CODE, mine.rules)
        joinable = (
            theirs
            and is_equal
            and is_held
            and (declaration.is_first or theirs is newest or theirs.stamp >= mine.stamp)
        )
        if theirs and joinable and (hold := segment.hold_document(shelf, number)):
            declaration.content, declaration.is_first = theirs, False
            return hold
    return None


def _declare(segment: _native.Segment, declaration: Declaration, holds: _Holds) -> None:
    kind = declaration.content.kind
    if not (hold := _join_an_equal(segment, declaration)):
        shelf, hold = store.write(segment, declaration.content)
        # This lets go of the process's earlier document, which may be all that outranks an equal one.
        holds[kind] = declaration, hold
        hold = _join_an_equal(segment, declaration, shelf) or hold
        declaration.is_first = False
    holds[kind] = declaration, hold


def _follow(segment: _native.Segment, holds: _Holds) -> tuple[Planner | EllipsisType | None, list[str]]:
    """The planner for the rules now in force, or `...` if they cannot be read just now; and warnings."""
    warnings, unshared = [], {}
    for kind in holds.keys() - declarations.keys():
        holds.pop(kind, None)
    for kind, declaration in list(declarations.items()):
        if kind in holds and holds[kind][0] is declaration:
            continue
        try:
            if segment.path:
                _declare(segment, declaration, holds)
                continue
        except SegmentError as error:
            warnings.append(f"{error}; the {kind} rules bind only the processes that loaded them")
        unshared[kind] = store.identify(declaration.content, None)
    _native.complain(complaints.RULES_UNSHARED, bool(unshared))
    try:
        in_force = store.in_force(store.read(segment))
    except SegmentError:
        return ..., warnings
    in_force |= {kind: own for kind, own in unshared.items() if in_force.get(kind, own).source == CODE}
    if not slots.added and not any(content.rules for content in in_force.values()):
        return None, warnings
    return Planner(in_force, slots.chain()), warnings


_native.set_hooks(rules=_follow)
