"""A rule's regular expression means what it does to `re`, and cannot hold a call."""

import itertools
import random
import re

import pytest

import forkmeter
from forkmeter._rules import expressions
from tests.support.calls import admitted
from tests.support.seeds import seeds

ATOMS = [
    *"abA./^$",
    "",
    r"\w",
    r"\W",
    r"\b",
    r"\B",
    r"\Z",
    r"\n",
    "[^a]",
    "[a/]",
    "é",
    "(?<=a)",
    "(?<!ab|b/)",
    "(?!)",
]
SHAPES = [
    "{}{}",
    "{}{}",
    "(?:{}|{})",
    "({})*",
    "(?:{})+?",
    "(?:{})?",
    "(?:{}){{2}}",
    "(?:{}){{1,3}}",
    "(?:{}){{2,}}",
]
SHAPES += ["(?={}){}", "(?!{}){}", "(?i:{})", "(?s:{})", "(?m:{})", "(?a:{})"]
NAMES = ["".join(each) for length in range(4) for each in itertools.product("abA/\né", repeat=length)]


def random_expression(choose, depth):
    if not depth:
        return choose(ATOMS)
    return choose(SHAPES).format(*(random_expression(choose, choose(range(depth))) for _ in range(2)))


@pytest.mark.parametrize("seed", seeds(4))
def test_the_automaton_agrees_with_re(seed):
    choose, matches = random.Random(seed).choice, 0
    for _ in range(500):
        expression = choose(["", "", "(?i)"]) + random_expression(choose, 4) + choose(["", ".*"])
        ours = expressions._Automaton(expressions._parser.parse(expression))
        expected = list(filter(re.compile(expression).fullmatch, NAMES))
        assert [name for name in NAMES if ours(name)] == [name for name in NAMES if name in expected], (
            expression
        )
        matches += len(expected)
    assert matches > 1000


@pytest.mark.parametrize(
    ("expression", "meant"),
    [
        ("(a+)+b", "aab"),
        ("(?:(?:(?:(?:){2,}){2,}){2,}){2,}b", "b"),
        ("(a|a)*b", "b"),
        ("(a|aa){1,100}b", "aaab"),
        ("(.*a){20}b", "a" * 25 + "b"),
        (".*.*.*.*.*.*.*b", "b"),
        ("(?=(a*)*b).*", "ab"),
        (r"(/?\w+(-\w+)*)*\.json", "/a-b/c.json"),
        ("(a?){40}a{40}b", "a" * 40 + "b"),
    ],
)
def test_an_expression_that_would_backtrack_for_years_limits_what_it_matches(app, expression, meant):
    assert forkmeter.load_rules("flow", [{"resource": expression, "regex": True, "count": 0}]) == []

    assert [admitted(name) for name in (meant, "a" * 255 + "!", "a" * 60_000)] == [0, 1, 1]


@pytest.mark.parametrize(
    ("expression", "name"),
    [
        (r"/(\w+)/(\w+)/\1", "/a/b/a"),
        (r"(<)?\w+(?(1)>)", "<a>"),
        (".*admin.*", "/" * 200 + "admin" + "/" * 200),
        (r"/files/.*/.*\.json", "/files/" + "a/" * 5000 + "b.json"),
        ("/a{1000}", "/" + "a" * 1000),
        ("|".join(f"/api/{number}/[^/]+/.*" for number in range(400)), "/api/399/a/b"),
    ],
    ids=lambda text: text[:20],
)
def test_back_references_long_names_and_long_lists_match(expression, name):
    assert expressions.bounded(expression)(name)


@pytest.mark.parametrize("expression", [r"(a+)+\1b", "((a|aa){1,400}){1,400}", "(){999999999}"])
def test_an_expression_with_no_bound_is_a_fault(app, expression):
    [note] = forkmeter.load_rules("flow", [{"resource": expression, "regex": True, "count": 0}])

    assert ("could hold a call" in note, admitted("a" * 200)) == (True, 1)
