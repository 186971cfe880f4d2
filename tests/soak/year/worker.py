"""One worker of one release. It notes in the ledger all that it does."""

import random
import signal
from contextlib import ExitStack, nullcontext, suppress
from functools import cache, partial

import forkmeter
from forkmeter import _native
from forkmeter.prometheus import Counter, Gauge, Histogram
from tests.soak.year.ledger import LEAST, MOST
from tests.soak.year.processes import SignalTimer
from tests.soak.year.releases import MOST_ADMITTED, RULE_KINDS, Call, passing_calls, rules
from tests.support.processes import eventually

STREAMS = 15  # more than a lane lists without a further block
HELP = "Long, so that renamed metrics soon use up the room. " * 150


@cache
def metric(kind, name, **options):
    return kind(name, HELP, ["key"], registry=None, **options)


def permit(pool):
    """`None` if there is none, as those of the dead come back only within a tenth of a real second."""
    with suppress(forkmeter.Blocked):
        return forkmeter.entry(pool, args=["value"], detached=True)
    return None


class Worker:
    def __init__(self, release, ledger, seat, crowd, seed):
        self.release, self.ledger, self.seat, self.crowd = release, ledger, seat, crowd
        self.rng, self.timer = random.Random(seed), SignalTimer(signal.SIGSTOP)
        for kind in RULE_KINDS:
            forkmeter.load_rules(kind, rules(kind, release.count, release.deploy))
        for name, key in release.gauges:
            metric(Gauge, name, multiprocess_mode="livesum").labels(key).set(1)
        self.permits = [eventually(partial(permit, pool)) for pool in ("idle pool", "pool by value")]
        self.streams = [self.prepare(release.stream)() for _ in range(STREAMS)]
        self.slow_call, self.target, self.delay = None, None, 0
        self.jobs = [
            *map(self.whole, release.calls),
            lambda: (entry := permit("busy pool")) and entry.exit(),
            *(self.own(name, key, metric(Counter, name).labels(key).inc) for name, key in release.counters),
            *(
                self.own(name, key, metric(Histogram, name, buckets=(1, 2)).labels(key).observe)
                for name, key in release.histograms
            ),
        ]

    def prepare(self, call):
        """A function that begins the call, and returns one that ends it, or `None` if it was blocked."""
        add = self.ledger.add
        in_flight, admitted, blocked, ended = (
            self.ledger.places(call.figures(outcome), self.seat)
            for outcome in (
                "in flight",
                "admitted",
                "blocked",
                "abandoned" if call.fate == "abandoned" else "ended",
            )
        )
        if_admitted, if_blocked = in_flight + admitted, blocked if call.limit else []

        def begin():
            add(if_admitted + if_blocked, MOST)
            try:
                with forkmeter.context(call.context) if call.context else nullcontext():
                    entry = forkmeter.entry(
                        call.resource, origin=call.origin, args=[call.value], detached=True
                    )
            except forkmeter.Blocked:
                if not call.limit:
                    raise
                add(if_blocked, LEAST)
                add(if_admitted, MOST, -1)
                return None
            add(if_admitted, LEAST)
            add(if_blocked, MOST, -1)
            return partial(end, [entry])

        def end(entries):
            add(ended, MOST)
            add(in_flight, LEAST, -1)
            if call.fate != "abandoned":
                entries[0].response_code = call.code or None
                entries[0].add_traffic(sent=1)
                # The clock stands still, and this spreads the durations over some 60 fine buckets.
                entries[0]._backdate(_native.now() - int(10 ** self.rng.uniform(6.3, 7.4)), None)
                if call.code == "503":
                    entries[0]._follow(f"00-{self.rng.getrandbits(64) + 1:032x}-{1:016x}-01")
                if call.fate == "failed":
                    entries[0].fail()
                entries[0].exit()
            entries.clear()
            add(in_flight, MOST, -1)
            add(ended, LEAST)

        return begin

    def whole(self, call):
        begin = self.prepare(call)

        def job():
            if call.is_passing:
                self.aim_at("new series")
            if end := begin():
                self.aim_at("step")  # a new series may have made a sweep due
                end()

        return job

    def aim_at(self, target):
        """Start the timer if this is its target, but not always at the first chance."""
        if (
            target == self.target
            and (target != "step" or _native.attached().sweep[0])
            and self.rng.random() < 0.7
        ):
            self.timer.set(self.delay)
            self.target = None

    def own(self, name, key, record):
        places = self.ledger.places([("own", name, key)], self.seat)

        def job():
            self.ledger.add(places, MOST)
            record(
                self.rng.uniform(1.01, 2) if name == "weights" else 1,
                {"of": key} if name in ("orders", "weights") else None,
            )
            self.ledger.add(places, LEAST)

        return job

    def pass_by(self, tick, number):
        """A label set and a hot parameter's value that never come again."""
        metric(Counter, "visits").labels(f"{tick} {number}").inc()
        forkmeter.entry("browse", args=[f"{tick} {number}"]).exit()

    def work(self, tick, target=None, delay=0):
        """Do all that the release does, and stop `delay` seconds after coming to the target."""
        jobs = [*self.jobs, *map(self.whole, passing_calls(tick, self.crowd)), partial(self.go_slowly, tick)]
        jobs += [partial(self.pass_by, tick, number) for number in range(self.crowd)]
        self.rng.shuffle(jobs)
        self.target, self.delay = target, delay
        for job in jobs:
            self.aim_at("anything")
            self.aim_at("step")
            job()
        self.timer.set(0)

    def go_slowly(self, tick):
        if self.slow_call:
            self.slow_call()
        self.slow_call = self.prepare(Call("shop", f"slow {tick}", is_passing=True))()

    def flood(self, resource, holds=False, fails=False):
        """How many calls in a row get in."""
        admitted = 0
        with ExitStack() as held, suppress(forkmeter.Blocked):
            while admitted <= MOST_ADMITTED:
                entry = held.enter_context(forkmeter.entry(resource, args=["value"], detached=True))
                admitted += 1
                if fails:
                    entry.fail()
                if not holds:
                    entry.exit()
        return admitted

    def finish(self):
        for end in filter(None, [*self.streams, self.slow_call]):
            end()
        for entry in self.permits:
            entry.exit()
