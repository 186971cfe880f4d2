import random
import threading

import pytest
import reactivex
from reactivex import operators, scheduler
from reactivex.disposable import Disposable

import forkmeter
from forkmeter.rx import metered
from tests.support.calls import call
from tests.support.processes import DEADLINE, eventually, run_python


def calling(name):
    return operators.do_action(lambda _: call(name))


def test_assembling_counts_nothing_and_each_subscription_is_one_call(app):
    source = reactivex.of(1, 2, 3).pipe(metered("numbers", request_code=7, count=2))
    assert app.parents() == {}

    for _ in range(2):
        source.subscribe(lambda _: app.advance(ms=10))

    assert (app.figures("numbers", request_code=7).calls, app.figures("numbers").seconds) == (4, 0.12)


def test_a_single_value_source_completes_with_its_value_whatever_follows(app):
    subject = reactivex.Subject()
    subscription = subject.pipe(metered("one", single=True)).subscribe(lambda _: app.advance(ms=10))
    subject.on_next(1)
    app.advance(ms=500)
    subscription.dispose()

    assert (app.figures().calls, app.figures().errors, app.figures().seconds) == (1, 0, 0.01)


@pytest.mark.parametrize("hop", [operators.subscribe_on, operators.observe_on])
@pytest.mark.parametrize(
    "make_scheduler",
    [
        scheduler.CurrentThreadScheduler,
        scheduler.NewThreadScheduler,
        scheduler.TimeoutScheduler,
        lambda: scheduler.ThreadPoolScheduler(2),
        lambda: scheduler.EventLoopScheduler(exit_if_empty=True),
    ],
)
def test_the_tree_is_right_across_schedulers(app, hop, make_scheduler):
    done = threading.Event()
    with forkmeter.context("web", "mobile"), forkmeter.entry("handler"):
        reactivex.of(1).pipe(
            calling("upstream"),
            hop(make_scheduler()),
            metered("inner"),
            hop(make_scheduler()),
            metered("outer"),
            calling("downstream"),
            hop(make_scheduler()),
            operators.concat(reactivex.of(2).pipe(metered("next"))),
        ).subscribe(on_completed=done.set)
        assert done.wait(DEADLINE)

    assert app.parents("web") == {
        "handler": None,
        "outer": "handler",
        "inner": "outer",
        "upstream": "inner",
        "downstream": "outer",
        "next": "handler",
    }
    eventually(lambda: app.figures(origin="mobile").calls, 6)


def test_a_timer_carries_its_place_too(app):
    reactivex.interval(0.001).pipe(calling("tick"), metered("timer"), operators.first()).run()

    assert app.parents() == {"timer": None, "tick": "timer"}


def test_rx_is_patched_by_the_first_operator_and_not_by_the_import():
    run_python("""
        import sys
        import reactivex, reactivex.operators, reactivex.scheduler

        def all_of_rx():
            modules = [module for name, module in sys.modules.items() if name.startswith("reactivex")]
            kinds = [kind for module in modules for kind in vars(module).values() if isinstance(kind, type)]
            return {kind: dict(vars(kind)) for kind in kinds}

        before = all_of_rx()
        from forkmeter.rx import metered
        assert all_of_rx() == before
        metered("first")
        patched = all_of_rx()
        metered("second")
        assert before != patched == all_of_rx()
    """)


def test_even_the_first_operator_keeps_its_parent_when_it_is_made_on_another_thread(live_app):
    run_python("""
        import forkmeter, reactivex
        from forkmeter.rx import metered
        from reactivex import operators, scheduler

        with forkmeter.entry("handler"):
            reactivex.of(1).pipe(
                operators.observe_on(scheduler.NewThreadScheduler()),
                operators.flat_map(lambda item: reactivex.of(item).pipe(metered("late"))),
            ).run()
    """)

    assert live_app.parents() == {"handler": None, "late": "handler"}


def test_work_outside_any_call_is_scheduled_as_it_is(app):
    metered("elsewhere")

    assert scheduler.ScheduledItem(None, None, print, None).action is print


def test_each_queued_event_keeps_its_own_place_even_the_root(app):
    later, subject = scheduler.HistoricalScheduler(), reactivex.Subject()
    subject.pipe(metered("source"))
    subject.pipe(operators.observe_on(later)).subscribe(call)
    subject.on_next("before")
    later.start()
    with forkmeter.entry("handler"):
        subject.on_next("inside")
    subject.on_next("after")
    later.start()

    assert app.parents() == {"before": None, "handler": None, "inside": "handler", "after": None}


def test_what_follows_a_call_at_the_root_stays_there_whoever_ends_it(app):
    subject = reactivex.Subject()
    subject.pipe(metered("first"), operators.concat(reactivex.of(1).pipe(metered("next")))).subscribe()
    with forkmeter.entry("handler"):
        reactivex.empty().subscribe(subject)

    assert app.parents() == {"first": None, "handler": None, "next": None}


@pytest.mark.parametrize("seed", range(5))
def test_whatever_the_order_of_events_it_exits_once_and_keeps_the_observer_contract(app, seed):
    """The source breaks the contract on purpose, and the same source without the operator is the model."""
    rng, errors = random.Random(seed), 0

    def play(events, at_once, *pipeline):
        seen, observers = [], []

        def emit(event):
            observer = observers[0]
            if event == "next":
                observer.on_next(len(seen))
            elif event == "complete":
                observer.on_completed()
            elif event != "dispose":
                observer.on_error(KeyError() if event == "error" else forkmeter.Blocked("flow", "inner"))

        def subscribe(observer, _):
            observers.append(observer)
            for event in events[:at_once]:
                emit(event)
            return Disposable(lambda: seen.append("released"))

        source = reactivex.create(subscribe).pipe(*pipeline)
        subscription = source.subscribe(
            seen.append, lambda error: seen.append(type(error)), lambda: seen.append("end")
        )
        for event in [*events[at_once:], "dispose"]:
            subscription.dispose() if event == "dispose" else emit(event)
        return [event for event in seen if event != "released"], seen.count("released")

    for round in range(1, 301):
        events = rng.choices(["next", "next", "error", "blocked", "complete", "dispose"], k=rng.randrange(6))
        at_once = rng.randrange(3)
        model = play(events, at_once)

        assert play(events, at_once, metered("source")) == model
        errors += KeyError in model[0]
        figures = app.figures()
        assert (figures.calls, figures.errors, figures.in_flight, figures.abandoned) == (round, errors, 0, 0)


def test_a_refused_subscriber_gets_the_error_and_the_source_never_starts(app):
    forkmeter.load_rules("flow", [{"resource": "closed", "count": 0}])
    seen = []

    reactivex.create(lambda *_: seen.append("started")).pipe(metered("closed"), metered("outer")).subscribe(
        on_error=lambda error: seen.append(error.kind)
    )

    assert (seen, app.figures().blocked, app.figures().errors, app.figures("outer").calls) == (
        ["flow"],
        1,
        0,
        1,
    )
