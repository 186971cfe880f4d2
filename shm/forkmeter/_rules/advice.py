"""Valid rules that do other than they seem to. Each behaves as in Sentinel, so it is loaded with a warning."""

import math
from collections.abc import Iterator, Sequence

from forkmeter._rules.fields import Rule

_WARM_UP, _QUEUE = 1, 2
_COLD_FACTOR = 3
_TOLERANCE = 0.05  # a rate that is nearer than this to the count is not worth a word


def title(kind: str, rule: Rule) -> str:
    if kind == "quota":
        return f"the quota {rule['name']!r:.80}"
    return f"the {kind} rule" + (f" on {rule['resource']!r:.80}" if "resource" in rule else "")


def warnings(kind: str, rules: Sequence[Rule]) -> list[str]:
    return [
        f"{title(kind, rule)}: {text}"
        for rule in rules
        for text in (*_about_origins(kind, rule), *_about_counts(kind, rule))
    ]


def _about_origins(kind: str, rule: Rule) -> Iterator[str]:
    named = rule.get("limitApp", "default")
    if kind == "authority":
        if spaced := [origin for origin in named.split(",") if origin != origin.strip()]:
            yield f"limitApp is not trimmed, so {spaced[0]!r:.40} is not the origin {spaced[0].strip()!r:.40}"
        if named.lower() == "default":
            yield f"limitApp {named!r} is one origin here, and not everyone; list the origins"
    elif kind in ("degrade", "param") and named.lower() != "default":
        yield f"a {kind} rule ignores limitApp, and binds every caller"
    elif kind == "flow":
        if (meant := named.strip().lower()) in ("default", "other") and meant != named:
            yield f"limitApp {named!r:.40} binds only a caller of that very name; did you mean {meant!r}?"
        elif "," in named:
            yield f"limitApp {named!r:.40} is one origin, and no list; write a rule for each"


def _about_counts(kind: str, rule: Rule) -> Iterator[str]:
    if kind == "system":
        yield from _rounded_down("qps", rule["qps"], "")
    elif kind == "degrade" and rule["grade"] == 1 and rule["count"] == 1:
        yield "the share of errors is never above a count of 1, so the breaker never opens"
    elif kind == "param":
        count, seconds = rule["count"], rule["durationInSec"]
        yield from _rounded_down("count", count, "; use a whole count and a longer durationInSec")
        if rule["grade"] and rule["controlBehavior"] == _QUEUE:
            yield from _paced_in_whole_ms(math.floor(count) / seconds, "controlBehavior 0")
    elif kind == "flow":
        count, behaviour = rule["count"], rule["controlBehavior"] if rule["grade"] else 0
        if behaviour == _WARM_UP and count > 0 and _coldest_limit(count, rule["warmUpPeriodSec"]) < 1:
            yield (
                f"warm-up starts below one call a second with a count of {count:g}, so it refuses every call "
                "and never warms up; use a higher count, or controlBehavior 3"
            )
        elif behaviour == _WARM_UP | _QUEUE:
            yield from _paced_in_whole_ms(count, "controlBehavior 2")
        elif behaviour != _QUEUE:
            yield from _rounded_down("count", count, "; use a quota, or controlBehavior 2" * rule["grade"])


def _rounded_down(field: str, count: float, cure: str) -> Iterator[str]:
    if 0 < count < 1:
        yield f"a {field} of {count:g} is rounded down to 0, and refuses every call{cure}"
    elif count > 0 and count % 1 > count * _TOLERANCE:
        yield f"a {field} of {count:g} is rounded down, and admits {math.floor(count)}{cure}"


def _paced_in_whole_ms(rate: float, exact: str) -> Iterator[str]:
    if rate < 1:
        return
    turn = math.floor(1000 / rate + 0.5)
    if not turn or abs(1000 / turn - rate) > rate * _TOLERANCE:
        real = f"admits {1000 / turn:.0f} calls a second" if turn else "sets no limit at all"
        yield f"its turns are whole milliseconds, so a rate of {rate:g} {real}; {exact} is exact"


def _coldest_limit(count: float, period: int) -> float:
    """As `fm_warm_limit` gives it with all tokens stored."""
    above_warning = math.floor(2 * period * count / (1 + _COLD_FACTOR))
    if not above_warning:
        return count
    slope = (_COLD_FACTOR - 1) / count / above_warning
    return math.nextafter(1 / (above_warning * slope + 1 / count), math.inf)
