"""The cost of one call: alone, beside another process, spread over many series or durations, and traced."""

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
from forkmeter import _native

SERIES = 10_000
TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
BOUND_CALL = """
gauge.inc()
began = perf_counter()
histogram.observe(perf_counter() - began)
counter.inc()
gauge.dec()
"""


def alone() -> None:
    names = peer.NAMES | {
        "nullcontext": nullcontext,
        "gauge": peer.NAMES["in_flight"].labels("/bound"),
        "histogram": peer.NAMES["duration"].labels("/bound", "GET"),
        "counter": peer.NAMES["calls"].labels("/bound", "mobile", "GET"),
    }
    kept = CALL.replace(":", " as call:")
    ours, first, theirs, bound, empty = seconds_each(
        CALL, kept, CLIENT_CALL, BOUND_CALL, "with nullcontext(): pass", names=names
    )
    report_faster(TITLE, ours, peer.NAME, theirs, at_least=30)
    report_faster("One call", ours, f"{peer.NAME} with its labels bound beforehand", bound)
    report_cost("One call", ours, "an empty `with nullcontext()`", empty, at_most=1.4)
    # As the first call in a task or under another call does, and one whose forerunner is still held.
    report_faster("One call that has to set its context variable", first, peer.NAME, theirs)


def in_places(*places: contextvars.Context) -> list[float]:
    calls = compile(f"for _ in range(1000):\n {CALL}", "", "exec")
    rivals = [partial(place.run, exec, calls.replace(), dict(NAMES)) for place in places]
    return [seconds / 1000 for seconds in seconds_each(*rivals)]


def inner() -> None:
    """Both have a call open above them, since the first in a thread is cheaper. Only one of those is a request."""
    places = [contextvars.copy_context() for _ in range(2)]
    with places[0].run(forkmeter.entry, "/cart", inbound=True):
        places[1].run(forkmeter.context("web").__enter__)
        ours, plain = in_places(*places)
    report_cost("One inner call", ours, "a call with no parent", plain, at_most=1.15)


def traced() -> None:
    from opentelemetry import context, trace  # only now, since every call after this looks for a span

    places = [contextvars.copy_context() for _ in range(3)]
    span = trace.NonRecordingSpan(trace.SpanContext(1, 2, is_remote=False, trace_flags=trace.TraceFlags(1)))
    with ExitStack() as stack:
        requests = [stack.enter_context(each.run(forkmeter.entry, "/cart", inbound=True)) for each in places]
        requests[0]._follow(TRACEPARENT)
        places[1].run(context.attach, trace.set_span_in_context(span))
        by_header, by_span, plain = in_places(*places)
    report_cost("One inner call of a request with a sampled traceparent", by_header, "one without", plain)
    report_cost("One inner call under a sampled span of OpenTelemetry", by_span, "one without", plain)


def durations() -> None:
    """Both move their start back, which is part of each figure. Nineteen in twenty take from 2 ms to 200 ms."""
    rng = random.Random(1)
    many = [round(rng.lognormvariate(16.8, 1.17)) for _ in range(5000)]
    names = NAMES | {"many": many, "one": [20_400_000] * len(many), "now": _native.now}
    call = "entry({!r}, origin=origin, request_code=code)"
    loops = (
        f"for ago in {each}:\n with {call.format(each)} as call: call._backdate(now() - ago, None)\n del call"
        for each in ("many", "one")
    )
    ours, one = seconds_each(*loops, names=names)
    work = "One call, with durations spread over some 150 fine buckets"
    report_cost(work, ours / len(many), "one bucket", one / len(many))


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
    for benchmark in (alone, inner, two_processes, spread, durations, traced):
        with forkmeter.testing.App(real_clock=True) as app:
            benchmark()
            assert app.figures().calls > 0 == app.figures(origin="__overflow__").calls
