"""An entry that is dropped in a reference cycle is freed with it, and gives back what it held."""

import asyncio
import gc
import weakref

import pytest

import forkmeter
from forkmeter import _native
from tests.support.calls import admitted, call

ONE_AT_A_TIME = [{"resource": "a", "grade": 0, "count": 1}]
QUEUE = [{"resource": "a", "count": 10, "controlBehavior": 2, "maxQueueingTimeMs": 500}]


class Job:
    def begin(self):
        return forkmeter.entry("a", args=(self,), detached=True)

    def steps(self):
        with self.begin():
            yield


class Outcomes(list):
    def exit(self, call):
        self.append(call.outcome)


@pytest.fixture
def outcomes(app):
    forkmeter.load_rules("flow", ONE_AT_A_TIME)
    forkmeter.add_slot(outcomes := Outcomes())
    return outcomes


@pytest.mark.parametrize(
    "keep",
    [lambda entry: entry, lambda entry: entry.__exit__, lambda entry: _native.watch_send(entry, print, True)],
    ids=["entry", "bound exit", "ASGI sender"],
)
def test_an_entry_kept_by_its_own_argument_is_abandoned(app, outcomes, keep):
    for _ in range(3):  # a later entry can get an earlier one's memory
        job = Job()
        job.kept = keep(job.begin())
        gc.collect()
        assert (app.figures().in_flight, admitted("a")) == (1, 0)
        del job
        gc.collect()

    assert (app.figures().in_flight, app.figures().abandoned, outcomes) == (0, 3, ["abandoned"] * 3)
    assert admitted("a") == 1


def test_a_suspended_generator_in_a_cycle_gives_its_permit_back(app, outcomes):
    job = Job()
    job.running = job.steps()
    next(job.running)
    del job
    gc.collect()

    assert (app.figures().in_flight, len(outcomes), admitted("a")) == (0, 1, 1)


def test_an_entry_that_queues_in_a_cycle_is_freed_and_counts_nowhere(app):
    forkmeter.load_rules("flow", QUEUE)
    call("a")

    async def queue():
        job = Job()
        job.entry = _native.awaited_entry("a", args=[job])
        assert job.entry._resume() > 0
        return weakref.ref(job)

    job = asyncio.run(queue())
    gc.collect()

    figures = app.figures()
    assert (job(), figures.calls, figures.in_flight, figures.abandoned) == (None, 1, 0, 0)


def test_an_exit_hook_can_keep_the_entry_that_is_being_collected(app):
    class Keeper(list):
        def exit(self, call):
            self.append(call.args[0].entry)

    forkmeter.add_slot(kept := Keeper())
    job = Job()
    job.entry = job.begin()
    del job
    gc.collect()
    kept[0].exit()

    assert (repr(kept), app.figures().abandoned, app.figures().calls) == (
        "[<forkmeter.Entry 'a', ended>]",
        1,
        0,
    )


def test_an_entry_that_holds_nothing_of_the_apps_is_no_work_for_the_collector(app):
    forkmeter.load_rules("flow", ONE_AT_A_TIME)

    with Job().begin() as entry:
        assert (gc.is_tracked(entry), gc.is_tracked(entry.__exit__)) == (False, False)
