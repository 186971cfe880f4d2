import tracemalloc

import pytest

import forkmeter.testing
from tests.support.calls import call
from tests.support.metrics import client, scrape
from tests.support.processes import Children, run_python

OVERFLOW = "__overflow__"


@pytest.mark.long
def test_a_flood_of_origins_folds_into_its_own_resource(app):
    with forkmeter.context("web"):
        for number in range(100_000):
            call("flooded", origin=f"origin {number}")
        for number in range(100):
            call("other", origin=f"origin {number}")

    assert (app.figures("flooded").calls, app.figures("flooded", origin=OVERFLOW).calls) == (100_000, 70_000)
    assert app.figures("other", origin=OVERFLOW).calls == 0
    assert app.parents("web") == {"flooded": None, "other": None}
    assert scrape(app.name).total("overflowed_calls_total") == 70_000


@pytest.mark.parametrize("max_series", [12_000, None], ids=["of series", "of memory"])
def test_a_flood_of_resources_runs_out_and_leaves_room_for_those_that_were_there(max_series):
    with forkmeter.testing.App(max_series=max_series) as app:
        call("known")
        for number in range(100_000):
            call(f"resource {number}")
        call("known", origin="a new caller")

        assert (app.figures().calls, app.figures("known", origin="a new caller").calls) == (100_002, 1)
        if max_series:
            assert app.figures(OVERFLOW).calls == 100_000 - 10_498
            assert f"\n--{OVERFLOW}(t:0 pq:89502.0 " in client(app.name).get("/tree").text
        else:
            assert 0 < app.figures(OVERFLOW).calls < 50_000


def test_a_flood_over_every_resource_leaves_room_for_a_new_one():
    with forkmeter.testing.App(max_series=800) as app:
        for number in range(5000):
            call(f"resource {number % 10}", origin=str(number))
        call("new", origin="caller")

        assert (app.figures("new", origin="caller").calls, app.figures(OVERFLOW).calls) == (1, 0)


def test_floods_of_contexts_and_response_codes_are_counted_too(app):
    for number in range(3000):
        with forkmeter.context(f"context {number}"):
            call("a")
        with forkmeter.entry("b") as entry:
            entry.response_code = f"response code {number}"

    codes = app.figures("b").response_codes
    assert (app.figures("a").calls, app.figures("a", context=OVERFLOW).calls) == (3000, 1002)
    assert (len(codes), codes[OVERFLOW]) == (15, 2986)


def peak_under_a_flood():
    call("a")
    tracemalloc.start()
    for number in range(20_000):
        call("a", origin=str(number))
        call("a", origin=f"{number:10000}")
    return tracemalloc.get_traced_memory()[1]


def test_a_workers_own_memory_is_capped_under_a_flood():
    """In a fork, since the test runner's threads would count too. With no cap it is over 4 MB."""
    with forkmeter.testing.App(max_series=100) as app, Children() as children:
        assert children.fork().run(peak_under_a_flood) < 1_000_000
        assert app.figures().calls == 40_001


# Neither freed memory, nor every distinct stack that allocated.
ASAN_KEEPS_NOTHING = "quarantine_size_mb=0:thread_local_quarantine_size_kb=0:malloc_context_size=0"


@pytest.mark.endurance
@pytest.mark.long
def test_ten_million_calls_leak_nothing(live_app):
    """One lost byte in every ten calls would show, as would a reference, or an object lost in every round."""
    result = run_python(
        """
        import gc, sys, tracemalloc, forkmeter, psutil
        from forkmeter_collector._reader import take_snapshot
        from forkmeter._segment.attach import current_settings
        names = ["".join(parts) for parts in ("ab", "cd", "éf", "gh")]
        resource, origin, code, context = names
        def work(rounds):
            for _ in range(rounds):
                with forkmeter.context(context, origin), forkmeter.entry(resource, request_code=code) as call:
                    call.response_code = code
                    call.add_traffic(1, sent=2)
                    for _ in range(995):
                        with forkmeter.entry(resource, origin=origin):
                            pass
                    with call._branch(), call.as_parent():
                        forkmeter.entry(resource, request_code=2**70, detached=True)
                    for wrong in ({"origin": 1}, {"origin": origin, "request_code": 1.5}, {"count": -1}):
                        try:
                            with forkmeter.entry(resource):
                                forkmeter.entry(resource, **wrong)
                        except (TypeError, ValueError):
                            pass
                take_snapshot(current_settings().app, windows=True)
                forkmeter._native.detach()
        def usage():
            gc.collect()  # which empties Python's own free lists
            me = psutil.Process()
            segments = sum("forkmeter." in line for line in open("/proc/self/maps"))
            exact = [*map(sys.getrefcount, names), me.num_fds(), segments]
            return exact, me.memory_info().rss, sys.getallocatedblocks()
        work(500)
        before = usage()
        work(9500)
        after = usage()
        print(after[0] == before[0], after[1] - before[1], after[2] - before[2])
        """,
        env={"ASAN_OPTIONS": f"detect_leaks=0:{ASAN_KEEPS_NOTHING}"},
    )

    unchanged, growth, objects = result.stdout.split()
    assert live_app.figures().calls + live_app.figures().abandoned == 10_000_000
    assert (unchanged, int(growth) < 10**6, int(objects) < 1000) == ("True", True, True), result.stdout


def test_recycled_workers_that_find_no_room_for_a_context_use_up_no_series(children):
    def call_in_a_new_context():
        with forkmeter.context("one too many"):
            call("a")

    with forkmeter.testing.App(max_series=16) as app:
        for number in range(2000):
            with forkmeter.context(str(number)):
                pass
        for _ in range(20):
            children.fork().run(call_in_a_new_context)
        call("new")

        assert (app.figures("a").calls, app.figures("new").calls) == (20, 1)
