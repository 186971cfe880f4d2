"""Rules that bind nobody, going by the calls that an app has had."""

import difflib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from forkmeter._rules import advice, patterns
from forkmeter._web.conventions import CONTEXT as _WEB
from forkmeter_collector._errors import SegmentError
from forkmeter_collector._reader import take_snapshot
from forkmeter_collector._rules import Rule
from forkmeter_collector._values import Series

_MOST_MISSES = 20  # of one kind
_MOST_COMPARED = 2000  # of the busiest resources
_NEAR, _VERY_NEAR = 0.6, 0.85


class Miss(NamedTuple):
    text: str
    is_mistake: bool  # and not just a rule whose resource may yet be called


class Seen:
    def __init__(self, series: Iterable[Series]) -> None:
        self._calls, self._with_arguments = Counter[str](), set[str]()
        for each in series:
            self._calls[each.resource] += sum(count for _, count in each.calls)
            if not (each.inbound and each.context == _WEB):
                self._with_arguments.add(each.resource)

    @classmethod
    def by(cls, app: str) -> "Seen":
        """Nothing, if the app cannot be read."""
        try:
            return cls(take_snapshot(app).series)
        except SegmentError:
            return cls(())

    def misses(self, kind: str, rules: Sequence[Rule]) -> list[Miss]:
        """None before the app's first call, when nothing can be said."""
        named = {name for rule in rules for name, _ in patterns.of(rule)}
        found: list[Miss] = []
        for rule in rules if self._calls else ():
            for text, is_mistake in self._misses_of(kind, rule, named):
                if len(found) == _MOST_MISSES:
                    return [*found, Miss(f"more {kind} rules match nothing so far", False)]
                found.append(Miss(f"{advice.title(kind, rule)}: {text}", is_mistake))
        return found

    def _misses_of(self, kind: str, rule: Rule, named: set[str]) -> Iterator[Miss]:
        for name, matches in patterns.of(rule):
            reached = filter(matches, self._calls) if matches else iter({name} & self._calls.keys())
            if (first := next(reached, None)) is None:
                yield self._unmatched(name, named, is_plain=not matches)
            elif kind == "param" and self._with_arguments.isdisjoint((first, *reached)):
                yield Miss(
                    "a route passes no arguments, so the rule limits nobody; use a quota whose key is arg:NAME",
                    True,
                )
        if kind == "flow" and rule["strategy"] == 1 and rule["refResource"] not in self._calls:
            yield self._unmatched(rule["refResource"], named, is_plain=True)

    def _unmatched(self, name: str, named: set[str], is_plain: bool) -> Miss:
        text = f"{name!r:.80} matches no resource seen so far"
        busiest = {each.lower(): each for each, _ in self._calls.most_common(_MOST_COMPARED)}
        spelt = name[:256].lower()
        for near in difflib.get_close_matches(spelt, busiest, 1, _NEAR):
            is_slip = difflib.SequenceMatcher(None, near, spelt).ratio() >= _VERY_NEAR
            text += f"; the nearest is {busiest[near]!r}"
            if is_plain and is_slip and busiest[near] not in named:
                return Miss(text, True)
        if is_plain and "*" in name:
            return Miss(f'{text}; a pattern needs "regex": true, and .* for any text', True)
        return Miss(text, False)
