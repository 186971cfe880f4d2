"""Keep what Sentinel's dashboard loses of a rule.

The dashboard reads the list into Sentinel's Java classes, and sends the whole list back on each edit. Their `id` is
a number. One that is text makes the whole list unreadable, so that the next edit sends only the new rule. They have
no `name` or `dryRun`. Flow and degrade rules also come back with no `id`, and with `regex` false.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from forkmeter_collector._rules import FIELDS, SYSTEM_LIMITS, Rule, title

_OURS = ("name", "dryRun")
_LOST = ("id", "regex", *_OURS)
_NOT_ALWAYS_SENT = (*_LOST, "clusterMode", "paramFlowItemList")


def readable(rule: Rule) -> Rule:
    return {name: value for name, value in rule.items() if name != "id" or isinstance(value, int)}


def is_from_sentinel(kind: str, given: Sequence[Mapping[str, object]]) -> bool:
    """Its classes spell out every default, and know none of our fields. A person or a script does otherwise."""
    sent = {name for name, default in FIELDS[kind].items() if default is not None} - {*_NOT_ALWAYS_SENT}
    return kind != "quota" and all(sent <= rule.keys() and rule.keys().isdisjoint(_OURS) for rule in given)


def _subject(kind: str, rule: Rule) -> object:
    """What the dashboard's form for an edit leaves fixed."""
    return tuple(rule.get(name) == -1 for name in SYSTEM_LIMITS) if kind == "system" else rule.get("resource")


def _changes(kind: str, old: Rule, new: Rule) -> int:
    return sum(old.get(name) != new.get(name) for name in FIELDS[kind] if name not in _LOST)


def restored(kind: str, rules: Sequence[Rule], before: Sequence[Rule]) -> tuple[list[Rule], list[str]]:
    """Each rule with what was lost of the earlier one that it is most like, since the dashboard keeps no order.

    The notes are for a script that was taken for the dashboard.
    """
    earlier = defaultdict[object, list[int]](list)
    for at, old in enumerate(before):
        earlier[_subject(kind, old)].append(at)
    pairs = sorted(
        (_changes(kind, before[old_at], rule), at, old_at)
        for at, rule in enumerate(rules)
        for old_at in earlier[_subject(kind, rule)]
    )
    kept, taken = dict[int, Rule](), set[int]()
    for _, at, old_at in pairs:
        if at not in kept and old_at not in taken:
            old, new = before[old_at], rules[at]
            kept[at] = {name: old[name] for name in _LOST if name in old and not new.get(name)}
            taken.add(old_at)
    notes = [
        f'{title(kind, rules[at])} keeps its {name}; to end that, send it with "dryRun": false'
        for at, fields in kept.items()
        for name in ("regex", "dryRun")
        if fields.get(name)
    ]
    return [rule | kept.get(at, {}) for at, rule in enumerate(rules)], notes
