"""Rules in a segment: one document for each kind and source, and which of them are in force.

The operator's newest document of a kind outranks the code's until it is cleared. One from code counts for as long
as a live process holds it. Each deployment obeys the newest of its own, so that no other program on the host replaces
a server's rules; one that has none of some kind obeys the app's. A document is zlib-compressed JSON.
"""

import hashlib
import json
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

from forkmeter import _native
from forkmeter._errors import SegmentError
from forkmeter._rules import schema
from forkmeter._rules.schema import Rule
from forkmeter._segment import deployment, files
from forkmeter._segment.interface import Readable, Writable

VERSION = 1
CODE, OPERATOR = "code", "operator"

_LARGEST_JSON = 16 * 1024 * 1024
# A try is lost only to another process's successful write.
_TRIES = 50
# Closed to code, so that an emergency change always finds room.
_OPERATORS_SHELVES = 8

_Hold = TypeVar("_Hold")


class Identity(NamedTuple):
    """What ties a rule to its state. It stays the same for as long as the rule does."""

    fingerprint: int  # a rule with a new one gets new states
    place: int  # tells apart the rules of one resource


class Content(NamedTuple):
    kind: str
    source: str
    stamp: int  # the host's monotonic clock when the rules were first given
    rules: list[Rule] | None  # None where the operator has cleared them
    identities: Sequence[Identity] = ()
    file: int | None = None  # a digest of what a watched file last said for this kind
    deployment: int = 0  # the one that wrote it from code; others with equal rules may hold it too


class Document(NamedTuple):
    shelf: int
    number: int
    is_held: bool
    content: Content | None  # None if this release cannot read it


def digest(*parts: object) -> int:
    """64 bits that every process computes alike, and that are never 0."""
    return int.from_bytes(hashlib.blake2b(json.dumps(parts).encode(), digest_size=8).digest(), "big") | 1


@lru_cache(maxsize=16)
def _decode(data: bytes) -> Content | None:
    try:
        stored = json.loads(zlib.decompressobj().decompress(data, _LARGEST_JSON))
        kind, rules = schema.check_kind(stored["kind"]), stored["rules"]
        rules = None if rules is None else schema.parse(kind, rules).rules
        identities = [
            Identity(int(fingerprint) % 2**64, int(place)) for fingerprint, place in stored["identities"]
        ]
        if stored["version"] == VERSION and len(identities) == len(rules or ()):
            stamp, writer = int(stored["stamp"]), int(stored.get("deployment", 0))
            return Content(kind, stored["source"], stamp, rules, identities, stored["file"], writer)
    except (zlib.error, ValueError, KeyError, TypeError, OverflowError):
        pass
    return None


def encode(content: Content) -> bytes:
    text = json.dumps({"version": VERSION, **content._asdict()}, separators=(",", ":")).encode()
    data = zlib.compress(text, 1)
    if len(text) > _LARGEST_JSON or len(data) > _native.LARGEST_DOCUMENT:
        raise schema.MalformedRulesError(f"the {content.kind} rules take over 16 MiB, or 512 KiB compressed")
    return data


def check_size(kind: str, rules: list[Rule]) -> None:
    encode(identify(Content(kind, OPERATOR, 0, rules), None))


def read(segment: Readable) -> list[Document]:
    for _ in range(_TRIES):
        if (rows := segment.documents()) is not None:
            return [Document(shelf, number, is_held, _decode(data)) for shelf, number, is_held, data in rows]
    raise SegmentError(f"the rules in {segment.path} are changing too fast to be read")


def _contents(documents: Iterable[Document], kind: str, source: str) -> list[Content]:
    contents = (each.content for each in documents if each.content)
    return [content for content in contents if (content.kind, content.source) == (kind, source)]


def newest(documents: Iterable[Document], kind: str, source: str) -> Content | None:
    return max(_contents(documents, kind, source), key=lambda content: content.stamp, default=None)


def _apps_own(held: Iterable[Content], alive: Collection[int]) -> Content | None:
    def rank(content: Content) -> tuple[bool, bool, int, int]:
        is_alive, is_server, seniority = deployment.standing(content.deployment, alive)
        # One that has outlived its writer was taken over at a redeploy, and so comes before a one-off command's.
        return is_server, not is_alive, seniority, content.stamp

    return max(held, key=rank, default=None)


def in_force(segment: Readable, own: Collection[int] | None = None) -> dict[str, Content]:
    """For the app, or for this process if `own` has the shelves that it holds."""
    return _in_force(read(segment), segment.read_deployments(), own)


def _in_force(
    documents: Sequence[Document], alive: Collection[int], own: Collection[int] | None
) -> dict[str, Content]:
    held = [document for document in documents if document.is_held]
    ours = [] if own is None else of_this_deployment(held, own)
    chosen = {}
    for kind in schema.KINDS if documents else ():
        operators = newest(documents, kind, OPERATOR)
        if operators and operators.rules is not None:
            chosen[kind] = operators
        elif content := newest(ours, kind, CODE) or _apps_own(_contents(held, kind, CODE), alive):
            chosen[kind] = content
    return chosen


def of_this_deployment(documents: Iterable[Document], own: Collection[int]) -> list[Document]:
    mine = deployment.own()
    return [
        each for each in documents if each.shelf in own or (each.content and each.content.deployment == mine)
    ]


def identify(content: Content, before: Content | None, *, beside: bool = False) -> Content:
    """Give each rule its identity: its old one if it is unchanged. Any change renews all flow rules.

    Not so `beside` a deployment that goes on with the old ones: a limit that both have must stay one limit.
    """
    rules, old_rules = (
        [rule | {"id": None} for rule in (each and each.rules) or ()] for each in (content, before)
    )
    kept: dict[int, list[Identity]] = {}
    if before and (content.kind != "flow" or rules == old_rules or beside):
        for rule, identity in zip(old_rules, before.identities, strict=True):
            kept.setdefault(digest(rule), []).append(identity)
    inherited = [same.pop(0) if (same := kept.get(digest(rule))) else None for rule in rules]

    # Nothing random goes in, so that workers which declare equal rules at once agree.
    lineage = digest(rules, before and (before.stamp, before.identities))
    used = {(rule.get("resource"), old.place) for rule, old in zip(rules, inherited, strict=True) if old}
    identities, next_place = [], Counter[object]()
    for number, (rule, old) in enumerate(zip(rules, inherited, strict=True)):
        resource = rule.get("resource")
        while (resource, next_place[resource]) in used:
            next_place[resource] += 1
        identities.append(old or Identity(digest(lineage, number), next_place[resource]))
        used.add((resource, identities[-1].place))
    return content._replace(identities=identities)


def write(
    segment: Writable[_Hold], content: Content, *, as_it_is: bool = False, own: Collection[int] | None = None
) -> tuple[int, _Hold]:
    """Publish a document and return its shelf. One from code stays in force for as long as the hold is kept."""
    for _ in range(_TRIES):
        documents = read(segment)
        # The code's last word is kept even when its declarers are gone, for their successors' identities.
        last = [newest(documents, kind, source) for kind in schema.KINDS for source in (CODE, OPERATOR)]
        now = _in_force(documents, segment.read_deployments(), own).get(content.kind)
        ours = [each.content for each in of_this_deployment(documents, own or ())]
        beside = own is not None and now is not None and now.source == CODE and now not in ours
        before = now or newest(documents, content.kind, CODE)
        data = encode(content if as_it_is else identify(content, before, beside=beside))
        numbers = dict.fromkeys(range(_native.DOCUMENTS), 0)
        for shelf, number, is_held, stored in documents:
            numbers[shelf] = number
            if is_held or (stored and any(stored is each for each in last)):
                del numbers[shelf]
        if content.source == CODE:
            numbers = {shelf: number for shelf, number in numbers.items() if shelf >= _OPERATORS_SHELVES}
        for shelf, number in numbers.items():
            try:
                if hold := segment.write_document(shelf, number, data, content.source == CODE):
                    return shelf, hold
            except OSError as error:
                files.reraise_unless_from_the_system(error)
                raise SegmentError(f"{segment.path} has no room for the rules, or cannot be opened") from None
        if not numbers:
            break
    raise SegmentError(f"{segment.path} holds too many different sets of rules")


def _for_the_first_release(content: Content) -> Content:
    """Its workers would enforce a dry run, and read none of the rules if one were in cluster mode."""
    if content.rules is None:
        return content
    kept = [at for at, rule in enumerate(content.rules) if not schema.is_dry(rule)]
    rules = [content.rules[at] for at in kept]
    return content._replace(
        rules=[rule | {"clusterMode": False} if schema.is_shared(rule) else rule for rule in rules],
        identities=[content.identities[at] for at in kept],
    )


def copy_operators(source: Readable, target: Writable[object]) -> None:
    """Give the target each of the operator's documents that is newer than its own, with the same identities."""
    theirs, ours = read(source), read(target)
    for kind in schema.KINDS:
        content, last = newest(theirs, kind, OPERATOR), newest(ours, kind, OPERATOR)
        if content and not (last and last.stamp >= content.stamp):
            if isinstance(target, _native.Segment):
                write(target, content, as_it_is=True)
            elif kind != "quota":
                write(target, _for_the_first_release(content), as_it_is=True)


def set_by_operator(
    segment: Writable[object], kind: str, rules: list[Rule] | None, *, from_file: bool = False
) -> bool:
    """Override the code's rules, or stop doing so for `None`. Returns whether anything was written.

    A watched file acts only when it says something new, so a restarted collector undoes no later change.
    """
    last = newest(read(segment), kind, OPERATOR) or Content(kind, OPERATOR, 0, None)
    file = (None if rules is None else digest(rules)) if from_file else last.file
    if file == last.file and (from_file or rules == last.rules):
        return False
    write(segment, Content(kind, OPERATOR, max(files.host_monotonic_ns(), last.stamp + 1), rules, file=file))
    return True
