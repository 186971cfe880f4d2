import enum
import http
import threading

import pytest

import forkmeter
from tests.support.calls import call
from tests.support.metrics import scrape


def test_a_call_is_counted_with_everything_it_was_told(app):
    with (
        forkmeter.context("entrance1", origin="appA"),
        forkmeter.entry("a", request_code=10, inbound=True) as entry,
    ):
        entry.add_traffic(received=120, sent=2000)
        entry.add_traffic(sent=48)
        entry.response_code = 200
        entry.fail()
        entry.fail()
        app.advance(ms=1.5)
        assert (app.figures().in_flight, app.figures().calls) == (1, 0)

    assert app.figures("a", origin="appA", request_code=10, context="entrance1", inbound=True) == (
        forkmeter.testing.Figures(1, 1, 0, 0, 0, 120, 2048, 0.0015, {"200": 1})
    )
    assert app.figures("a", origin="appB").calls == 0


@pytest.mark.parametrize(
    ("error", "calls", "errors", "abandoned"),
    [
        (KeyError(), 1, 1, 0),
        (forkmeter.Blocked("flow", "inner"), 1, 0, 0),
        (BaseException(), 1, 1, 0),
        (GeneratorExit(), 1, 0, 0),
        (KeyboardInterrupt(), 1, 0, 0),
        (SystemExit(), 1, 0, 0),
        (SystemExit(0), 1, 0, 0),
        (SystemExit(1), 0, 0, 1),
    ],
    ids=repr,
)
def test_what_leaves_the_block_passes_through_and_decides_the_outcome(app, error, calls, errors, abandoned):
    with pytest.raises(type(error)) as caught, forkmeter.entry("a"):
        raise error

    figures = app.figures()
    assert caught.value is error
    assert (figures.calls, figures.errors, figures.abandoned, figures.in_flight) == (
        calls,
        errors,
        abandoned,
        0,
    )


@pytest.mark.parametrize("count", [0, 1, 5])
def test_a_batch_is_that_many_calls_of_one_duration(app, count):
    with forkmeter.entry("a", count=count) as entry:
        entry.fail()
        app.advance(ms=100)

    figures = app.figures()
    assert (figures.calls, figures.errors, figures.seconds) == (count, count, count / 10)
    assert scrape(app.name).total("call_duration_seconds_bucket", le="0.1") == count


def test_entries_exit_once_in_any_order_on_any_thread(app):
    outer, inner = forkmeter.entry("outer"), forkmeter.entry("inner")
    thread = threading.Thread(target=outer.exit)
    thread.start()
    thread.join()
    outer.exit()
    assert (app.figures("outer").calls, app.figures("inner").in_flight) == (1, 1)

    call("under inner")
    inner.exit()
    call("top")

    assert app.parents() == {"outer": None, "inner": "outer", "under inner": "inner", "top": None}


def test_a_dropped_entry_is_abandoned_and_is_nobodys_parent(app):
    forkmeter.entry("dropped")
    call("next")

    figures = app.figures("dropped")
    assert (figures.calls, figures.abandoned, figures.in_flight) == (0, 1, 0)
    assert app.parents()["next"] is None


def test_equal_text_is_one_code_whatever_its_type(app):
    class Code(str, enum.Enum):
        FOUND = "302"

    for code in (302, "302", http.HTTPStatus.FOUND, Code.FOUND):
        with forkmeter.entry("a", request_code=code) as entry:
            entry.response_code = code

    assert app.figures(request_code="302").response_codes == {"302": 4}
    assert scrape(app.name).total("series") == 1


@pytest.mark.parametrize("code", [0, -1, 1234567, 12345678, -(2**63), 2**70, "é", "DEADLINE_EXCEEDED"])
def test_codes_of_any_length_come_back_as_they_were_given(app, code):
    with forkmeter.entry("a", request_code=code) as entry:
        entry.response_code = code

    assert app.figures(request_code=code).response_codes == {str(code): 1}


@pytest.mark.parametrize(
    ("wrong", "error", "message"),
    [
        (lambda: forkmeter.entry(), TypeError, "needs a resource"),
        (lambda: forkmeter.entry(b"a"), TypeError, "resource must be a str, not bytes"),
        (lambda: forkmeter.entry(""), ValueError, "must not be empty"),
        (lambda: forkmeter.entry("a", "b"), TypeError, "positional"),
        (lambda: forkmeter.entry("a", resource="b"), TypeError, "multiple values"),
        (lambda: forkmeter.entry("a", orign="b"), TypeError, "unexpected keyword argument 'orign'"),
        (lambda: forkmeter.entry("a", origin=1), TypeError, "origin must be a str"),
        (lambda: forkmeter.entry("a", request_code=1.5), TypeError, "request_code must be an int or a str"),
        (lambda: forkmeter.entry("a", count=-1), ValueError, "count must be from 0"),
        (lambda: forkmeter.entry("a", count=2**80), ValueError, "count must be from 0"),
        (lambda: forkmeter.entry("a", count="1"), TypeError, "count must be an int"),
        (lambda: forkmeter.context(""), ValueError, "cannot name a context"),
        (lambda: forkmeter.context("sentinel_default_context"), ValueError, "cannot name a context"),
        (lambda: forkmeter.metered(""), ValueError, "must not be empty"),
        (lambda: forkmeter.metered("a", request_code=[]), TypeError, "request_code must be"),
    ],
)
def test_a_wrong_argument_is_named_and_counts_nothing(app, wrong, error, message):
    with pytest.raises(error, match=message):
        wrong()

    assert scrape(app.name).total("series") == 0


def test_wrong_traffic_and_response_codes_leave_the_call_as_it_was(app):
    with forkmeter.entry("a") as entry:
        with pytest.raises(ValueError, match="sent must be from 0"):
            entry.add_traffic(received=5, sent=-1)
        with pytest.raises(TypeError, match="response_code must be"):
            entry.response_code = 2.5

    assert (app.figures().calls, app.figures().received, app.figures().response_codes) == (1, 0, {})


def test_entry_as_a_decorator_points_to_metered_and_leaves_no_call(app):
    forkmeter.load_rules("flow", [{"resource": "a", "grade": 0, "count": 1}])
    for decorated in (lambda: None, classmethod(print), dict):
        named = forkmeter.entry("a")
        for decorator in (forkmeter.entry, named):
            with pytest.raises(TypeError, match=r"not a decorator; use @forkmeter\.metered"):
                decorator(decorated)
    with pytest.raises(TypeError, match=r"use @forkmeter\.metered"):
        forkmeter.entry()
    call("b")

    figures = app.figures("a")
    assert (figures.calls, figures.blocked, figures.abandoned, figures.in_flight) == (0, 0, 0, 0)
    assert app.parents()["b"] is None


def test_calling_an_entry_by_mistake_leaves_it_open(app):
    with forkmeter.entry("a") as entry, pytest.raises(TypeError):
        entry()

    assert app.figures().calls == 1
