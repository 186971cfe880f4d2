import asyncio
import contextlib
import gc
import random
import sys

import pytest

import forkmeter
from forkmeter import aio
from tests.support.calls import call

pytestmark = pytest.mark.filterwarnings("error")


async def work(name):
    await asyncio.sleep(0)
    call(name)
    return name


class Numbers:
    """An iterable that can be subscribed to again, and is not a generator."""

    def __aiter__(self):
        self.left = [2, 1]
        return self

    async def __anext__(self):
        if not self.left:
            raise StopAsyncIteration
        return self.left.pop()


def test_assembling_counts_nothing_and_each_subscription_is_timed_from_its_own_start(app):
    async def main():
        stream, single = aio.metered("stream", Numbers()), aio.metered("single", work("inner"))
        app.advance(seconds=5)
        assert app.parents() == {}
        assert await single == "inner"
        for _ in range(2):
            async for _ in stream:
                app.advance(ms=10)

    asyncio.run(main())
    assert (app.figures("stream").calls, app.figures("stream").seconds, app.figures("single").seconds) == (
        2,
        0.04,
        0,
    )


def test_the_tree_is_right_across_gather_task_groups_and_threads(app):
    async def main():
        async with aio.entry("handler"):
            await asyncio.gather(*(aio.metered(name, work(f"in {name}")) for name in "ab"))
            await aio.metered("thread", asyncio.to_thread(call, "in thread"))
            if sys.version_info >= (3, 11):
                async with asyncio.TaskGroup() as group:
                    group.create_task(aio.metered("c", work("in c")))
            else:
                await asyncio.create_task(aio.metered("c", work("in c")))
        call("after")

    asyncio.run(main())
    branches = ["a", "b", "c", "thread"]
    assert app.parents() == {
        "handler": None,
        "after": None,
        **dict.fromkeys(branches, "handler"),
        **{f"in {name}": name for name in branches},
    }


def test_an_inherited_context_wins_over_a_configured_one(app):
    async def main():
        await aio.metered("a", work("in a"), context="jobs", origin="cron")
        with forkmeter.context("web", "mobile"):
            await aio.metered("b", work("in b"), context="jobs", origin="cron")

    asyncio.run(main())
    assert (
        app.figures(context="jobs", origin="cron").calls,
        app.figures(context="web", origin="mobile").calls,
    ) == (2, 2)


def test_a_stream_left_early_exits_when_it_is_closed(app):
    async def main():
        async with contextlib.aclosing(aio.metered("stream", Numbers())) as stream:
            assert await anext(stream) == 1
            async for number in stream:
                assert (number, app.figures().in_flight) == (2, 1)
                break
        assert (app.figures().calls, app.figures().in_flight) == (1, 0)

    asyncio.run(main())


@pytest.mark.parametrize("seed", range(5))
def test_whatever_the_order_of_events_a_subscription_exits_exactly_once(app, seed):
    rng, started, failed = random.Random(seed), [], []

    async def single(events):
        started.append(1)
        if (event := await events.get()) in ("error", "blocked"):
            failed.append(event == "error")
            raise KeyError if event == "error" else forkmeter.Blocked("flow", "inner")
        return event

    async def many(events):
        while await single(events) != "complete":
            started.pop()
            yield

    async def drain(stream):
        async for _ in stream:
            await asyncio.sleep(0)

    async def main():
        for _ in range(200):
            events, before = asyncio.Queue(), len(started)
            source = rng.choice([single, many])
            metered = aio.metered("source", source(events))
            task = asyncio.ensure_future(metered if source is single else drain(metered))
            subscribed = False
            for event in [
                *rng.choices(["item", "error", "blocked", "complete", "cancel", "run", "run"], k=4),
                "cancel",
            ]:
                if event == "run":
                    await asyncio.sleep(0)
                    subscribed |= len(started) > before or app.figures().in_flight > 0
                elif event == "cancel":
                    task.cancel()
                else:
                    events.put_nowait(event)
            await asyncio.wait([task])
            task.cancelled() or task.exception()
            started[before:] = [1] * subscribed
            if source is many:
                await metered.aclose()

    asyncio.run(main())
    gc.collect()
    figures = app.figures()
    assert (figures.calls, figures.errors, figures.in_flight, figures.abandoned) == (
        len(started),
        sum(failed),
        0,
        0,
    )
    assert 0 < figures.errors < figures.calls < 200


@pytest.mark.parametrize(
    "wrong",
    [
        lambda: aio.metered("a", [1]),
        lambda: aio.metered(1, Numbers()),
        lambda: aio.metered("a", Numbers(), b=1),
    ],
)
def test_wrong_arguments_fail_at_assembly(wrong):
    with pytest.raises(TypeError):
        wrong()


def test_a_refused_subscriber_gets_the_error_and_the_source_never_starts(app):
    forkmeter.load_rules("flow", [{"resource": "closed", "count": 0}])

    async def main():
        with pytest.raises(forkmeter.Blocked):
            await aio.metered("closed", work("started"))
        with pytest.raises(forkmeter.Blocked):
            await anext(aio.metered("closed", Numbers()))

    asyncio.run(main())
    assert (app.parents(), app.figures().blocked, app.figures().errors) == ({"closed": None}, 2, 0)
