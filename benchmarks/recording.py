"""The cost of one call: alone, beside another process, and spread over many series."""

import contextvars
import random
import timeit
from contextlib import ExitStack, nullcontext
from functools import partial

import psutil

import forkmeter.testing
from benchmarks import peer
from benchmarks.measure import report_cost, report_faster, seconds_each, typical
from benchmarks.processes import start
from benchmarks.work import CALL, CLIENT_CALL, NAMES, TITLE, record

SERIES = 10_000


def alone() -> None:
    names = peer.NAMES | {"nullcontext": nullcontext}
    ours, theirs, empty = seconds_each(CALL, CLIENT_CALL, "with nullcontext(): pass", names=names)
    report_faster(TITLE, ours, peer.NAME, theirs, at_least=30)
    report_cost("One call", ours, "an empty `with nullcontext()`", empty, at_most=2.2)


def inner() -> None:
    """Both have a call open above them, since the first in a thread is cheaper. Only one of those is a request."""
    places = [contextvars.copy_context() for _ in range(2)]
    with ExitStack() as stack:
        stack.enter_context(places[0].run(forkmeter.entry, "/cart", inbound=True))
        places[1].run(forkmeter.context("web").__enter__)
        calls = [compile(f"for _ in range(1000):\n {CALL}", "", "exec")] * 2
        rivals = [
            partial(place.run, exec, call, dict(NAMES)) for place, call in zip(places, calls, strict=True)
        ]
        ours, plain = seconds_each(*rivals)
    report_cost("One inner call", ours / 1000, "a call with no parent", plain / 1000, at_most=1.15)


def two_processes() -> None:
    """Two cores may be halves of one, so a neighbour that only spins is the control."""
    with ExitStack() as stack:
        neighbours = [
            psutil.Process(start(stack, partial(timeit.timeit, work, number=10**12, globals=NAMES)))
            for work in (CALL, "str(code).lower()")
        ]
        for neighbour in neighbours:
            neighbour.suspend()

        def cost_beside(neighbour: psutil.Process | None) -> float:
            with ExitStack() as turn:
                if neighbour:
                    neighbour.resume()
                    turn.callback(neighbour.suspend)
                return seconds_each(CALL, names=NAMES, rounds=1)[0]

        shared, busy, quiet = typical([list(map(cost_beside, (*neighbours, None))) for _ in range(25)])
    work = "One call while another process records the same series"
    report_cost(work, shared, "one process alone", quiet, at_most=1.3)
    report_cost(work, shared, "a neighbour that only spins", busy)


def spread() -> None:
    """In a shuffled order, which leaves the processor nothing to prefetch."""
    record(SERIES)
    many = [f"/route/{number}" for number in range(SERIES)]
    names = NAMES | {"many": random.Random(1).sample(many, SERIES), "one": many[:1] * SERIES}
    ours, one = seconds_each(*(f"for resource in {each}:\n {CALL}" for each in ("many", "one")), names=names)
    report_cost(
        f"One call, spread over {SERIES} series", ours / SERIES, "one series", one / SERIES, at_most=2
    )


if __name__ == "__main__":
    for benchmark in (alone, inner, two_processes, spread):
        with forkmeter.testing.App(real_clock=True) as app:
            benchmark()
            assert app.figures().calls > 0 == app.figures(origin="__overflow__").calls
