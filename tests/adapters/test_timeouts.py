"""A timeout is an error, and a cancellation is neither an error nor a success, however the call was made."""

import asyncio
import concurrent.futures
import sys
from contextlib import suppress

import anyio
import gevent
import pytest
import reactivex
from reactivex import operators
from reactivex.scheduler import HistoricalScheduler

import forkmeter
import forkmeter.aio
import forkmeter.asgi
import forkmeter.rx
from tests.support.calls import admitted

if sys.version_info < (3, 11):
    from exceptiongroup import BaseExceptionGroup

ERRORS = {"resource": "slow", "grade": 2, "count": 0, "timeWindow": 1, "minRequestAmount": 1}
SLOWNESS = ERRORS | {"grade": 0, "count": 100, "slowRatioThreshold": 0.5}


def outcome(app):
    figures = app.figures("slow")
    assert (figures.in_flight, figures.abandoned) == (0, 0)
    return figures.errors, figures.response_codes


def half_open(app):
    """The next call is the probe."""
    forkmeter.load_rules("degrade", [ERRORS])
    assert admitted("slow", 2, fail=True) == 1
    app.advance(ms=1001)


def in_a_block(wait):
    with forkmeter.entry("slow"):
        wait()


def in_a_function(wait):
    forkmeter.metered("slow")(wait)()


def in_a_generator(wait):
    @forkmeter.metered("slow")
    def items():
        yield
        wait()

    list(items())


def in_an_observable(wait):
    reactivex.of(1).pipe(operators.do_action(lambda _: wait()), forkmeter.rx.metered("slow")).subscribe()


@pytest.mark.parametrize("run", [in_a_block, in_a_function, in_a_generator, in_an_observable])
def test_gevents_timeout_is_an_error(app, run):
    with pytest.raises(gevent.Timeout), gevent.Timeout(0.001):
        run(lambda: gevent.sleep(60))

    assert (app.figures().calls, app.figures().errors) == (1, 1)


def test_a_killed_greenlet_is_cancelled(app):
    greenlet = gevent.spawn(in_a_block, lambda: gevent.sleep(60))
    gevent.sleep(0)
    greenlet.kill()

    assert outcome(app) == (0, {"cancelled": 1})


async def for_ever(*_):
    await asyncio.Event().wait()


async def items_for_ever():
    yield
    await for_ever()


async def drain(items):
    async for _ in items:
        pass


async def in_a_with():
    with forkmeter.entry("slow"):
        await for_ever()


async def in_an_async_with():
    async with forkmeter.aio.entry("slow"):
        await for_ever()


async def in_a_request():
    scope = {"type": "http", "method": "GET", "path": "/", "headers": []}
    await forkmeter.asgi.Middleware(for_ever, resource=lambda _: "slow")(scope, for_ever, for_ever)


async def in_a_subscription():
    with reactivex.never().pipe(forkmeter.rx.metered("slow")).subscribe():
        await for_ever()


async def cancel(awaitable):
    task = asyncio.ensure_future(awaitable)
    await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


WAYS = {
    "with": in_a_with,
    "async with": in_an_async_with,
    "coroutine": forkmeter.metered("slow")(for_ever),
    "async generator": lambda: drain(forkmeter.metered("slow")(items_for_ever)()),
    "awaitable": lambda: forkmeter.aio.metered("slow", for_ever()),
    "stream": lambda: drain(forkmeter.aio.metered("slow", items_for_ever())),
    "asgi": in_a_request,
    "rx": in_a_subscription,
}


@pytest.mark.parametrize("way", WAYS)
def test_a_cancelled_call_says_so(app, way):
    asyncio.run(cancel(WAYS[way]()))

    assert outcome(app) == (0, {"cancelled": 1})


@pytest.mark.parametrize("way", WAYS)
def test_a_cancelled_probe_hands_its_turn_to_the_next_call(app, way):
    half_open(app)
    asyncio.run(cancel(WAYS[way]()))

    with forkmeter.entry("slow"):
        assert admitted("slow") == 0
    assert admitted("slow", 3) == 3


def test_a_cancelled_call_keeps_the_code_and_the_failure_that_it_had(app):
    forkmeter.load_rules("degrade", [ERRORS])
    with suppress(asyncio.CancelledError), forkmeter.entry("slow") as call:
        call.response_code = 503
        call.fail()
        raise asyncio.CancelledError

    assert (outcome(app), admitted("slow")) == ((1, {"503": 1}), 0)


@pytest.mark.parametrize(("ms", "admits"), [(50, 1), (200, 0)])
def test_a_call_that_is_cancelled_late_was_still_slow(app, ms, admits):
    forkmeter.load_rules("degrade", [SLOWNESS])
    with suppress(asyncio.CancelledError), forkmeter.entry("slow"):
        app.advance(ms=ms)
        raise asyncio.CancelledError

    assert admitted("slow") == admits


def test_a_worker_that_is_aborted_in_a_call_opens_the_breaker(app):
    forkmeter.load_rules("degrade", [ERRORS])
    with suppress(SystemExit), forkmeter.entry("slow"):
        sys.exit(1)

    assert (app.figures().abandoned, app.figures().calls, admitted("slow")) == (1, 0, 0)


def test_asyncios_timeout_is_an_error_inside_the_call_and_a_cancellation_around_it(app):
    @forkmeter.metered("slow")
    async def impatient():
        await asyncio.wait_for(forkmeter.aio.metered("inner", for_ever()), 0.01)

    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(impatient())

    assert (app.figures("slow").errors, app.figures("inner").errors) == (1, 0)
    assert app.figures("inner").response_codes == {"cancelled": 1}


def test_a_cancel_scope_cancels(app):
    async def main():
        with anyio.move_on_after(0.001):
            await in_a_with()

    asyncio.run(main())

    assert outcome(app) == (0, {"cancelled": 1})


def test_rxs_timeout_cancels_what_is_before_it_and_fails_what_is_after(app):
    clock = HistoricalScheduler()
    reactivex.never().pipe(
        forkmeter.rx.metered("slow"), operators.timeout(1.0, scheduler=clock), forkmeter.rx.metered("outer")
    ).subscribe(on_error=lambda _: None)
    clock.start()

    assert (outcome(app), app.figures("outer").errors) == ((0, {"cancelled": 1}), 1)


@pytest.mark.parametrize("source", [reactivex.of(1, 2), reactivex.empty()])
def test_a_subscriber_that_got_what_it_wanted_cancels_nothing(app, source):
    source.pipe(forkmeter.rx.metered("slow"), operators.take(1)).subscribe()

    assert app.figures().calls == 1
    assert "cancelled" not in app.figures().response_codes


def group(*members):
    return BaseExceptionGroup("several", members)


@pytest.mark.parametrize(
    ("error", "errors", "cancelled"),
    [
        (concurrent.futures.CancelledError(), 0, 1),
        (type("Stopped", (asyncio.CancelledError,), {})(), 0, 1),
        (type("CancelledError", (Exception,), {})(), 1, 0),
        (group(asyncio.CancelledError(), group(forkmeter.Blocked("flow"))), 0, 1),
        (group(asyncio.CancelledError(), group(gevent.Timeout())), 1, 0),
        (group(forkmeter.Blocked("flow")), 0, 0),
    ],
)
def test_subclasses_and_groups_count_as_what_they_are(app, error, errors, cancelled):
    with pytest.raises(type(error)), forkmeter.entry("slow"):
        raise error

    figures = app.figures()
    assert (figures.calls, figures.errors, figures.response_codes.get("cancelled", 0)) == (
        1,
        errors,
        cancelled,
    )
