"""The parsers of rules, settings and stored figures. Each may raise only its own error, and then returns False."""

import json
import os
import re
import signal
import warnings
from unittest import mock

from forkmeter import _native
from forkmeter._rules import expressions, patterns, quota_schema, schema, store, vetting
from forkmeter._rules.planner import Planner
from forkmeter._segment import settings
from forkmeter_exporter._history import times
from forkmeter_exporter._rules import files

_LIMITS = ["100/minute", "10 per 5 seconds", "10/s; 1000/day", "1/2h|3/year,", "0/month", "1000000000/366d"]
_RULES = {
    "flow": {"resource": "a", "count": 1},
    "degrade": {"resource": "a", "count": 1, "timeWindow": 1},
    "authority": {"resource": "a", "limitApp": "b"},
    "system": {"qps": 1},
    "param": {"resource": "a", "count": 1, "paramIdx": 0},
    "quota": {"name": "q", "resources": ["a"], "limit": "1/s"},
}
_FIELD_WORDS = [
    "a",
    "a*",
    "(a",
    "1",
    "true",
    "other",
    "ip",
    "header:X",
    "arg:a",
    "function:f",
    "exempt",
    *_LIMITS[:3],
]
_KEYS = [
    "10.0.0.0/8",
    "::1",
    "2001:db8::/32",
    "::ffff:10.0.0.0/104",
    "digest:" + "0f" * 8,
    "a key",
    "1.2.3.4/33",
]
_ATOMS = [
    "a",
    "b",
    "A",
    ".",
    "[ab]",
    "[^a]",
    r"\w",
    r"\s",
    r"\b",
    r"\B",
    "^",
    "$",
    r"\Z",
    "",
    "\xe9",
    "(?<=a)",
    "(?<!ab)",
]
_REPEATS = ["*", "+", "?", "*?", "{2}", "{0,2}", "{2,}", "{1,3}?"]
_GROUPS = ["(", "(?:", "(?=", "(?!", "(?i:", "(?s:", "(?m:", "(?a:"]


def quota_limit(source):
    """What is stored reads back as the same limits."""
    try:
        rates = quota_schema.rates(source.near(_LIMITS, [*"019/;, sm", "per", "hour"]))
    except ValueError as error:
        assert str(error).startswith(("such as", "at most"))
        return False
    assert rates and all(0 <= calls <= 10**9 and 0 < seconds <= 366 * 86400 for calls, seconds in rates)
    assert quota_schema.rates("; ".join(map(str, rates))) == rates
    return True


def _field(source, name):
    if name == "overrides" and source.below(4):
        return {source.near(_KEYS, list("/:.0")): source.near([*_LIMITS, "exempt"], ["1"])}
    if name == "paramFlowItemList" and source.below(4):
        item = {"object": "7", "classType": source.pick(["int", "double", "boolean", "String"]), "count": 1}
        return [item | {source.pick(list(item)): source.value(["7", "true"])}]
    if name == "clusterConfig" and source.below(4):
        return {"thresholdType": source.value(["0", "1"])}
    return source.value(_FIELD_WORDS)


def rule(source):
    """One that is let in can be stored, reads back the same, and can be planned by every worker."""
    kind = source.pick(schema.KINDS)
    names = [source.pick([*schema.FIELDS[kind], "cuont"]) for _ in range(source.below(5))]
    given = _RULES[kind] | {name: _field(source, name) for name in names}
    try:
        rules = vetting.vet(kind, [given]).rules
    except schema.MalformedRulesError:
        return False
    content = store.identify(store.Content(kind, store.CODE, 0, rules), None)
    assert store._decode(store.encode(content)) == content
    planner = Planner({kind: content}, ())
    for resource in ("a", *(name for each in rules for name, _ in patterns.of(each))):
        planner("context", resource, "b", "", True)
    return bool(rules)


def rule_file(source):
    examples = [json.dumps({"version": 1, kind: [given]}) for kind, given in _RULES.items()]
    text = source.near(examples, [*'{}[]",:\\', "null", "NaN", "1e999", "[" * 2000, '"flow"', "\\ud800"])
    data = text.encode(source.pick(["utf-8", "utf-8", "utf-8-sig", "utf-16", "latin-1"]), "replace")
    with mock.patch.object(files, "read_at_most", return_value=data):
        try:
            return bool(files.read_file("rules.json"))
        except schema.MalformedRulesError:
            return False


def _expression(source, depth):
    kind = source.below(5) if depth else 0
    if not kind:
        return source.pick(_ATOMS)
    first = _expression(source, depth - 1)
    if kind < 3:
        return f"(?:{first}){source.pick(_REPEATS)}" if kind == 1 else f"{source.pick(_GROUPS)}{first})"
    return first + "|" * (kind == 3) + _expression(source, depth - 1)


def _by_re(text, names):
    """`None` if it takes long, as nested repeats can on the shortest name."""

    def give_up(*_):
        raise TimeoutError

    before = signal.signal(signal.SIGVTALRM, give_up)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.5)
        answers = [bool(re.fullmatch(text, name)) for name in names]
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    except TimeoutError:
        answers = None
    signal.signal(signal.SIGVTALRM, before)
    return answers


def expression(source):
    """The automaton agrees with `re`, and answers also where that does not."""
    text = _expression(source, 4)
    try:
        automaton = expressions._Automaton(expressions._parser.parse(text))
    except expressions._TooMuchError:
        return False
    names = ["".join(source.pick("aaabA\n \xe9") for _ in range(source.below(6))) for _ in range(6)]
    answers = list(map(automaton, names))
    assert _by_re(text, names) in (answers, None), (text, names)
    return any(answers)


def wildcard(source):
    text = source.text([*"ab**?[]!-\\.^&~|"], 6)
    name = (
        re.sub(r"\*", lambda _: source.text(["a", "[", "\n"], 2), text)
        if source.below(2)
        else source.text(["a", "b"], 3)
    )
    expected = bool(re.fullmatch(".*".join(map(re.escape, text.split("*"))), name, re.S))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert bool(patterns.wildcard(text)(name)) == expected, (text, name)
    return expected


def moment(source):
    """Times and spans. What is shown can be typed again."""
    examples = [
        "now",
        "1h30m",
        "8w",
        "03:12:07",
        "23:59+14:00",
        "2026-11-01",
        "2026-11-01T03:12:07Z",
        "1700000000",
    ]
    try:
        second = times.moment(source.near(examples, list("0199:-+TZWsd.")), 1_700_000_000)
    except ValueError as error:
        assert "is not a time such as" in str(error)
        return False
    assert times.moment(times.show(second)) == second
    return True


def setting(source):
    """A wrong variable is ignored with a complaint, and the others make a segment that can be planned."""
    name = source.pick(settings.Settings._fields)
    text = source.near(["100", "0.1, 1", "[1e-9 inf]", "true", "shop", "nan"], list("019.,e-_ "))
    with mock.patch.object(os, "environ", {f"FORKMETER_{name.upper()}": text}):
        resolved, complaints = settings.resolve({})
    assert not complaints or resolved == settings.Settings()
    assert _native.plan(resolved.shape)[0] > 0
    return not complaints


def packed_durations(source):
    """As history stores them."""
    try:
        whole = _native.add_durations([source.bytes(40)])
    except ValueError:
        return False
    assert _native.add_durations([whole, b""]) == whole
    assert _native.subtract_durations(whole, whole) == b""
    part = _native.pack_durations(source.bytes(40), source.below(256))
    assert _native.add_durations([whole, part]) == _native.add_durations([part, whole])
    return True


TARGETS = [quota_limit, rule, rule_file, expression, wildcard, moment, setting, packed_durations]
