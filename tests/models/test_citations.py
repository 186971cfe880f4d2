"""The models and the C agree on each ordering. This needs no herd7."""

import re
from collections import Counter

import pytest

from tests.models.litmus import NATIVE, ORDER, models

# How many accesses of a function are relaxed and in no model.
NEED_NO_ORDER = {
    "fm_busy_note": 2,  # loads of what the process itself has stored
    "fm_exemplar_write": 2,  # a checksum tells a torn one
    "fm_note": 1,  # a time that is only shown
}

SOURCES = [path.read_text() for path in sorted(NATIVE.rglob("*.[ch]"))]
DEFINITION = re.compile(r"(?m)^\w[^\n(;]*?(\w+)\([^;{]*\)(?: \{ .*\}$|\n\{\n(?s:.*?)^\})")
FUNCTIONS = [(found[1], found[0]) for source in SOURCES for found in DEFINITION.finditer(source)]
MACROS = dict(re.findall(r"#define (fm_\w+)\(.*?\) (.*)", (NATIVE / "core/base.h").read_text()))


def call_at(body, start):
    depth = 0
    for end in range(body.index("(", start), len(body)):
        depth += {"(": 1, ")": -1}.get(body[end], 0)
        if not depth:
            break
    return body[start : end + 1]


def order_of(call):
    code = MACROS.get(call.partition("(")[0], call)
    if not code.startswith(("atomic_", "__sync_")):
        return "relaxed"
    return found[1] if (found := ORDER.search(code)) else "seq_cst"


def cited_calls(model):
    """Each step with a function that it cites, the place in that function, and the call there."""
    reached = {}
    for step in model.steps:
        for function, code in step.citations:
            bodies = [body for name, body in FUNCTIONS if name == function and code in body]
            assert len(bodies) == 1, f"{model.name} cites `{code}`, which {len(bodies)} of {function}() have"
            place = bodies[0].find(code, reached.get((step.thread, function), 0))
            assert place >= 0, f"{model.name} has `{code}` later than {function}() does"
            reached[step.thread, function] = place + 1
            yield step, function, place, call_at(bodies[0], place)


@pytest.mark.parametrize("model", models(), ids=lambda model: model.name)
def test_a_model_has_the_orderings_of_the_code_that_it_cites(model):
    assert all(step.citations for step in model.steps if step.needs)
    for step, function, _, call in cited_calls(model):
        assert order_of(call) == step.order, f"{function}: {call}"


def test_each_ordering_weaker_than_the_default_is_in_a_model():
    cited = {
        (function, place)
        for model in models()
        for _, function, place, call in cited_calls(model)
        if ORDER.search(call)
    }
    spelled_out = Counter(name for name, body in FUNCTIONS for _ in ORDER.finditer(body))

    assert spelled_out - Counter(function for function, _ in cited) == NEED_NO_ORDER
    assert spelled_out.total() == sum(len(re.findall("memory_order_|__ATOMIC_", text)) for text in SOURCES)
