"""Where entries hang, across scopes, threads, tasks and generators."""

import asyncio
import contextvars
import gc
import inspect
import sysconfig
import threading
import tracemalloc
import weakref

import pytest

import forkmeter
from tests.support.calls import call
from tests.support.metrics import client


def test_a_nested_context_takes_effect_until_it_is_left(app):
    with forkmeter.context("outer", origin="a"), forkmeter.entry("first"):
        with forkmeter.context("inner"):
            call("second")
        call("third")

    assert app.parents("outer") == {"first": None, "third": "first"}
    assert app.parents("inner") == {"second": None}
    assert (app.figures(origin="a").calls, app.figures("second", origin="").calls) == (2, 1)


def test_contexts_left_out_of_order_leave_nothing_behind(app):
    outer, inner = forkmeter.context("outer"), forkmeter.context("inner")
    outer.__enter__()
    inner.__enter__()
    outer.__exit__(None, None, None)
    inner.__exit__(None, None, None)
    call("after")

    assert app.parents() == {"after": None}


def test_an_entrys_origin_is_inherited_while_it_is_open(app):
    with forkmeter.entry("a", origin="mobile"):
        call("inherits")
        call("opts out", origin="")
    call("after")

    assert [app.figures(name, origin="mobile").calls for name in ("inherits", "opts out", "after")] == [
        1,
        0,
        0,
    ]


def test_a_detached_entry_is_a_parent_only_when_asked(app):
    with forkmeter.entry("handler", origin="mobile"):
        job = forkmeter.entry("job", detached=True)
        call("sibling")
    with job, job.as_parent():
        call("child")

    assert app.parents() == {"handler": None, "job": "handler", "sibling": "handler", "child": "job"}
    assert app.figures("child", origin="mobile").calls == 1


def test_threads_each_build_their_own_branch(app):
    shared, both_open = forkmeter.context("web"), threading.Barrier(2)

    def work(name):
        with shared, forkmeter.entry(name):
            both_open.wait()
            call(f"{name}.child")

    threads = [threading.Thread(target=work, args=(name,)) for name in "ab"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()

    assert app.parents("web") == {"a": None, "b": None, "a.child": "a", "b.child": "b"}


def test_a_task_that_outlives_its_parent_keeps_the_context_and_takes_the_nearest_open_entry(app):
    async def later():
        call("late")

    async def main():
        with forkmeter.context("web"), forkmeter.entry("outer"):
            with forkmeter.entry("inner"):
                task = asyncio.create_task(later())
            with forkmeter.entry("unrelated"):
                await task

    asyncio.run(main())
    assert app.parents("web")["late"] == "outer"


def test_calls_that_always_overlap_use_no_growing_memory(app):
    previous = forkmeter.entry("a")
    tracemalloc.start()
    for _ in range(20_000):
        previous, ended = forkmeter.entry("a"), previous
        ended.exit()
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    previous.exit()

    assert used < 20_000


def test_a_million_nested_entries_unwind_without_overflowing_the_stack(app):
    def nest():
        entries = [forkmeter.entry("deep") for _ in range(1_000_000)]
        for entry in reversed(entries):
            entry.exit()

    contextvars.Context().run(nest)
    assert app.figures().calls == 1_000_000


def test_a_tree_deeper_than_pythons_stack_is_printed(app):
    entries = [forkmeter.entry(f"level {depth}") for depth in range(2000)]

    assert f"\n{'-' * 2001}level 1999(t:1 " in client(app.name).get("/tree").text
    assert len(client(app.name).get("/jsonTree").json) == len(entries) + 2


def test_metered_keeps_a_functions_kind_name_and_result(app):
    @forkmeter.metered
    def double(number):
        """Twice as much."""
        return 2 * number

    class Shop:
        @forkmeter.metered("static", request_code=7)
        @staticmethod
        async def wait(seconds):
            app.advance(seconds=seconds)
            raise KeyError

    assert (double(number=4), double.__name__, double.__doc__) == (8, "double", "Twice as much.")
    assert app.figures(f"{__name__}.{double.__qualname__}").calls == 1
    assert inspect.iscoroutinefunction(Shop.wait)
    with pytest.raises(KeyError):
        asyncio.run(Shop().wait(2))
    assert (app.figures("static", request_code=7).errors, app.figures("static").seconds) == (1, 2)


def test_a_generator_is_a_parent_only_while_it_runs(app):
    @forkmeter.metered("rows")
    def rows():
        with forkmeter.entry("cursor"):
            try:
                yield (yield 1)
            except KeyError:
                call("fetch")
                yield 3
        return "done"

    generator = rows()
    assert app.parents() == {}
    assert [next(generator), generator.send(2)] == [1, 2]
    call("consumer")
    assert generator.throw(KeyError()) == 3
    with pytest.raises(StopIteration, match="done"):
        next(generator)

    assert app.parents() == {"rows": None, "cursor": "rows", "fetch": "cursor", "consumer": None}
    assert (app.figures("rows").calls, app.figures().errors) == (1, 0)


def test_a_generator_that_is_dropped_half_way_finishes_without_error(app):
    @forkmeter.metered("rows")
    def rows():
        try:
            yield from range(3)
        finally:
            call("clean-up")

    next(rows())

    assert (app.figures("rows").calls, app.figures().errors, app.parents()["clean-up"]) == (1, 0, "rows")


@pytest.mark.parametrize("ending", ["exhausted", "closed", "thrown", "left to the loop"])
def test_an_async_generator_is_a_parent_only_while_it_runs(app, ending, caplog):
    @forkmeter.metered("rows")
    async def rows():
        try:
            yield (yield 1)
        finally:
            await asyncio.sleep(0)
            call("clean-up")

    generator = rows()

    async def main():
        assert [await anext(generator), await generator.asend(2)] == [1, 2]
        call("consumer")
        if ending == "exhausted":
            assert [row async for row in generator] == []
        elif ending == "closed":
            await generator.aclose()
        elif ending == "thrown":
            with pytest.raises(KeyError):
                await generator.athrow(KeyError())

    asyncio.run(main())

    assert app.parents() == {"rows": None, "consumer": None, "clean-up": "rows"}
    assert (app.figures("rows").calls, app.figures("rows").errors) == (1, ending == "thrown")
    assert caplog.text == ""


def test_a_callback_that_keeps_rescheduling_itself_inside_a_context_uses_no_growing_memory(app):
    def tick():
        with forkmeter.context("ticker"):
            return contextvars.copy_context()

    following = tick()
    tracemalloc.start()
    for _ in range(20_000):
        following = following.run(tick)
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()

    assert used < 20_000


@pytest.mark.parametrize("others", [0, 3, 100])
@pytest.mark.parametrize("sets_more", [False, True])
def test_a_copy_of_the_context_never_hangs_under_a_call_that_began_after_it(app, others, sets_more):
    """A closed frame is used again, unless a copy shares it, or any part of the mapping that leads to it."""

    def run(in_the_copy):
        for number in range(others):
            contextvars.ContextVar(str(number)).set(number)
        call("first", 2)
        copy = contextvars.copy_context()
        if sets_more:
            copy.run(contextvars.ContextVar("in the copy").set, 1)
            contextvars.ContextVar("here").set(1)
        with forkmeter.entry("later"):
            copy.run(call, in_the_copy)
            contextvars.copy_context().run(call, "inside")

    for number in range(50):  # each time the variables fall in other places
        contextvars.Context().run(run, f"in copy {number}")

    assert {name: parent for name, parent in app.parents().items() if parent} == {"inside": "later"}


def test_an_entry_that_has_ended_keeps_its_place_while_others_come_and_go(app):
    with forkmeter.entry("first") as first:
        pass
    with forkmeter.entry("second"):
        first.exit()
        call("inner")

    assert repr(first) == "<forkmeter.Entry 'first', ended>"
    assert app.parents()["inner"] == "second"


@pytest.mark.skipif(bool(sysconfig.get_config_var("Py_GIL_DISABLED")), reason="each call sets the variable")
def test_calls_in_a_row_leave_the_contexts_mapping_as_it_is(app):
    """This fails if a release of Python stores its variables in another way, which makes each call slower."""

    def run():
        call("first")
        [mapping] = map(
            weakref.ref, (each for each in gc.get_referents(context) if type(each) is not type(context))
        )
        call("second", 3)
        return mapping() is not None

    context = contextvars.Context()
    assert context.run(run)
