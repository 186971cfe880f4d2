"""Deploys, the clock, kills and stops, and the checks that need every worker to stand still.

In each tick the clock leaps by almost `retire_after`, and then all workers do their release's work at once.
"""

import mmap
import os
import random
from collections import Counter
from contextlib import contextmanager

import forkmeter.testing
from forkmeter import _native
from forkmeter._segment import files
from forkmeter_collector import _control, _rules
from forkmeter_collector._grouping import group
from forkmeter_collector._reader import take_snapshot
from tests.soak.year.ledger import SEATS, Ledger
from tests.soak.year.processes import Process
from tests.soak.year.reader import DEPLOY, IS_OVER, Reader, served
from tests.soak.year.releases import RETIRE_AFTER, RULE_KINDS, TICK_SECONDS, TICKS, WORKERS, release, rules
from tests.soak.year.worker import Worker
from tests.support.processes import eventually

PHASES = ("resting", "doom", "settle", "retire", "fold", "collect", "drain", "free")  # as in sweep.c
TROUBLES = {getattr(_native, name): name for name in dir(_native) if name.startswith("TROUBLE_")}
MAX_SERIES = 480  # few enough for a retiring in most deploys
OVERLAP = 2  # ticks in which two releases run
LONG_STOP = 2  # ticks, after which what the worker was using could be retired
# What a victim stops in, each with the most seconds that it may take to get there. Steps differ much in length.
AIMS = [
    *(("step", most) for most in (3e-5, 1e-4, 1e-4, 2e-4, 3e-4)),
    ("new series", 1e-4),
    *[("anything", 3e-3)] * 2,
]


class Year:
    def __init__(self, app, deploys, seed):
        self.app, self.deploys, self.rng = app, deploys, random.Random(seed)
        self.segment, self.ledger = files.map_for_control(app.name), Ledger(deploys)
        self.notices = memoryview(mmap.mmap(-1, 16)).cast("q")
        self.identity, self.troubles = self.segment.identity, self.segment.troubles()
        self.crowd = self.segment.shape[0] // 160
        self.workers, self.releases, self.reader = {}, {}, None  # the first two by seat
        self.stopped, self.resume_at, self.operators = None, 0, {}
        self.deploy = self.tick = self.last_retiring = 0
        self.events, self.sizes = Counter(), []
        self.hits = {"kills": Counter(), "stops": Counter()}  # by the phase of the step, or None

    def run(self):
        self.reader = Process(Reader, self.app.name, self.ledger, self.notices)
        self.reader.answer()
        self.reader.ask("keep_reading")
        for deploy in range(self.deploys):
            self.deploy = self.notices[DEPLOY] = deploy
            try:
                self.live_through_deploy()
            except AssertionError as error:
                raise AssertionError(f"in deploy {deploy}, tick {self.tick}: {error}") from None
        self.notices[IS_OVER] = 1
        self.events["reads"], self.events["reads during a retiring"] = self.reader.answer()
        self.events["calls"] = self.ledger.total("durations") + self.ledger.total("blocked")

    def live_through_deploy(self):
        old, new = list(self.workers), release(self.deploy)
        for seat in [seat for seat in range(SEATS) if seat not in old][:WORKERS]:
            self.releases[seat] = new
            self.start(seat)
        self.operate()
        for _ in range(OVERLAP):
            self.take_tick()
        self.resume()
        for seat in old:
            self.workers[seat].ask("finish").answer()
            self.workers.pop(seat).kill()

        self.stand_still()
        # Sweeps come and go while the breaker is open and the quota is spent.
        self.flood(f"payments {self.deploy}", self.count("degrade"), fails=True)
        self.flood(f"quota {self.deploy}", self.count("param"))
        for ticks in range(1, TICKS - OVERLAP):
            self.take_tick()
            if ticks == 2:
                self.flood(f"payments {self.deploy}", 0)
                self.flood(f"quota {self.deploy}", 0)
        self.flood(f"payments {self.deploy}", 1, fails=True)
        self.flood(f"quota {self.deploy}", self.count("param"))

    # ---- Workers and the operator

    def start(self, seat):
        self.workers[seat] = Process(
            Worker, self.releases[seat], self.ledger, seat, self.crowd, self.rng.random()
        )
        self.workers[seat].answer()
        self.events["workers"] += 1

    def resume(self):
        if self.stopped is not None:
            self.workers[self.stopped].resume()
            self.workers[self.stopped].answer()
            self.stopped = None

    def operate(self):
        if self.rng.random() < 0.5:
            kind = self.rng.choice(RULE_KINDS)
            count = self.operators[kind] = self.rng.choice([None, None, 5, 6, 7])
            _control.set_rules(self.app.name, {kind: count and _rules.parse(kind, rules(kind, count)).rules})
            self.events["changes by the operator"] += 1

    def count(self, kind):
        return self.operators.get(kind) or release(self.deploy).count

    # ---- One tick

    def take_tick(self, is_calm=False):
        self.segment.advance(TICK_SECONDS * 10**9)
        self.tick += 1
        held, killed = self.stopped, None
        running = [seat for seat in self.workers if seat != held]
        with self.limits_checked():
            if held is None and not is_calm:
                killed = self.work_with_a_victim(running)
            else:
                with self.working(running):
                    if self.tick >= self.resume_at and self.rng.random() < 0.3:
                        self.resume()
                if self.tick >= self.resume_at:
                    self.resume()
        if killed is not None:
            self.ledger.bury(killed, self.releases[killed].figures)
            self.start(killed)
        self.check_troubles(may_stall=held is not None)
        self.events["retirings"] += self.last_retiring != (retiring := self.segment.sweep[3])
        self.last_retiring = retiring
        if self.reader.has_answered():
            self.reader.answer()

    @contextmanager
    def working(self, seats):
        asked = [self.workers[seat].ask("work", self.tick) for seat in seats]
        yield
        for worker in asked:
            worker.answer()

    def work_with_a_victim(self, seats):
        """It stops itself. Then it is killed or resumed, before or after the others' work, or left for some ticks."""
        rng, seat = self.rng, self.rng.choice(seats)
        victim, others = self.workers[seat], [each for each in seats if each != seat]
        target, most = rng.choice(AIMS)
        victim.ask("work", self.tick, target, rng.uniform(1e-6, most))
        # Stops that followed each other closely would keep the sweep from making room, and rightly overflow.
        may_stall = self.tick > self.resume_at + LONG_STOP
        # With a head start it is the one that sweeps.
        early, late = ([], others) if rng.random() < (0.85 if target == "step" else 0.3) else (others, [])
        with self.working(early):
            has_stopped = victim.stops()
            _, sweeper, phase, _ = self.segment.sweep
            phase = PHASES[phase] if sweeper == victim.pid else None
            is_killed = has_stopped and rng.random() < (0.5 if phase else 0.2)
            if has_stopped:
                self.hits["kills" if is_killed else "stops"][phase] += 1
            if rng.random() < 0.3:
                with self.working(late):
                    late = []
            if is_killed:
                self.workers.pop(seat).kill()
            elif has_stopped and may_stall and rng.random() < (0.8 if target == "new series" else 0.2):
                self.stopped, self.resume_at = seat, self.tick + LONG_STOP
                self.events["stops over leaps of the clock"] += 1
            else:
                victim.resume()
            with self.working(late):
                if not is_killed and self.stopped is None:
                    victim.answer()
        return seat if is_killed else None

    # ---- Checks

    @contextmanager
    def limits_checked(self):
        """Together the workers get exactly each limit's count, but for a call in which one is stopped or killed."""
        limited = {call.figures("admitted")[0]: call.limit for call in release(self.deploy).limited}
        before = {figure: self.ledger.bounds(figure) for figure in limited}
        yield
        for figure, kind in limited.items():
            least, most = self.ledger.bounds(figure)
            least, most = least - before[figure][1], most - before[figure][0]
            assert least <= self.count(kind) <= most, f"{figure} is {least} to {most}, not {self.count(kind)}"
            self.events["limits checked"] += 1

    def flood(self, resource, expected, holds=False, fails=False):
        worker = self.workers[self.rng.choice([seat for seat in self.workers if seat != self.stopped])]

        def admitted():
            count = worker.ask("flood", resource, holds, fails).answer()
            # The permits of the dead come back within a tenth of a real second.
            assert count == expected or (holds and count < expected), (
                f"{resource} admitted {count}, not {expected}"
            )
            return count

        eventually(admitted, expected)
        self.events["limits checked"] += 1

    def check_troubles(self, may_stall):
        before, self.troubles = self.troubles, self.segment.troubles()
        for number, name in TROUBLES.items():
            is_excused = may_stall and number == _native.TROUBLE_RETIRING_STALLED
            assert is_excused or before[number] == self.troubles[number], name

    def stand_still(self):
        """A tick with no victim, and then all figures. Those of the last release may not be retired yet."""
        new = release(self.deploy)
        timings = {each: self.ledger.bounds(each)[0] for each in new.figures if each[0] == "durations"}
        self.take_tick(is_calm=True)
        resources = group(take_snapshot(self.app.name, windows=True), "resource")
        windows = dict(zip(resources.keys, zip(resources.second, resources.minute, strict=True), strict=True))
        for figure, before in timings.items():
            calls = self.ledger.bounds(figure)[0] - before
            shown = [window.finished for window in windows[figure[1:]]]
            assert shown == [calls, calls], f"the windows of {figure[1]} have {shown} calls, not {calls}"

        snapshot = take_snapshot(self.app.name)
        figures, _ = served(snapshot)
        for figure in new.figures | release(max(self.deploy - 1, 0)).figures:
            if figure[0] != "admitted":
                least, most = self.ledger.bounds(figure)
                assert least <= figures[figure] <= most, (
                    f"{figure} is {figures[figure]}, not {least} to {most}"
                )
                self.events[
                    "totals checked exactly" if least == most else "totals left in doubt by a kill"
                ] += 1
                if least != most:
                    self.ledger.settle(figure, figures[figure])
        for name, key in new.gauges:
            assert figures["own", name, key] == WORKERS, f"{name} of {key} is {figures['own', name, key]}"
        for name, key in (new.counters[0], *new.histograms):
            assert figures["exemplars", name, key] == 1, f"{name} of {key} has lost its exemplar"
        self.flood("idle pool", self.count("flow") - WORKERS, holds=True)
        self.flood("pool by value", self.count("param") - WORKERS, holds=True)
        self.flood("busy pool", self.count("flow"), holds=True)

        self.segment.check()
        assert (snapshot.identity, len(snapshot.lanes)) == (self.identity, WORKERS), (
            "workers have left the segment"
        )
        self.sizes.append(
            {
                "allocated bytes": os.stat(self.segment.path).st_blocks * 512,
                "series": len(snapshot.series) + len(snapshot.retired),
                "own samples": sum(len(family.samples) for family in snapshot.custom),
            }
        )


@contextmanager
def year(deploys, seed, max_series):
    with forkmeter.testing.App(max_series=max_series, retire_after=RETIRE_AFTER) as app:
        simulated = Year(app, deploys, seed)
        try:
            yield simulated
        finally:
            for process in filter(None, [*simulated.workers.values(), simulated.reader]):
                process.kill()
