"""Sends victims to their deaths, and checks the segment after each. It is also a worker that lives on."""

import gc
import os
import random
import signal
from collections import Counter
from contextlib import ExitStack, suppress

import forkmeter
from forkmeter import _native
from forkmeter._rules import store, worker
from forkmeter._segment import files
from forkmeter_collector import _control, _rules
from forkmeter_collector._reader import take_snapshot
from tests.soak.kills import victim, work
from tests.soak.kills.ledger import Ledger, glance
from tests.soak.kills.nursery import Nursery, Sweeps
from tests.soak.kills.victim import AIMS, DOING, DONE, Victim
from tests.soak.kills.work import CALLS, JOBS, LIMITS, PERMITS
from tests.soak.year.driver import PHASES, TROUBLES
from tests.soak.year.reader import served
from tests.support.processes import eventually

FORKED = 0.003  # the share of the victims that are plain forks
STOPPED = 0.02
STOPPED_IN_A_LIMIT = 0.25  # a limit's state is one swap, which a stop tries harder than a kill
MOST_DURING_A_STOP = 4  # kills
ACTIVITIES = {victim.NOTHING: None, victim.JOINING: "joining", victim.LOADING: "loading rules"}
ACTIVITIES |= dict.fromkeys(JOBS, "recording")
ACTIVITIES |= dict.fromkeys(work.jobs_of("rate", "pool"), "taking a flow limit")
ACTIVITIES |= dict.fromkeys(work.jobs_of("exact", "blocks", "two limits"), "spending a quota")


class Seat:
    """The place of one victim at a time."""

    def __init__(self, orders, plans, lends_memory=True):
        self.notes, self.is_forked = victim.new_notes(), not lends_memory
        self.nursery = Nursery(Victim(self.notes, orders, plans).live, lends_memory)
        self.booked = self.notes[DONE:].tolist()
        self.pid = self.tick = 0


class Driver:
    def __init__(self, app, seed):
        self.app, self.rng, self.ledger = app, random.Random(seed), Ledger()
        self.segment, self.orders = files.map_for_control(app), work.declare_orders()
        self.sweeps = Sweeps(self.segment.path)
        self.tick, self.aim, self.stopped, self.versions = 0, 0, None, {1}
        self.kills, self.stops, self.phases, self.events = Counter(), Counter(), Counter(), Counter()
        self.aims = [number for number, (_, share, _) in enumerate(AIMS) for _ in range(share)]
        self.reach = [most for _, _, most in AIMS]
        rules = work.RULES | {"authority": work.door(1)}
        _control.set_rules(app, {kind: _rules.parse(kind, given).rules for kind, given in rules.items()})
        self.steady_rules = {kind: store.in_force(self.segment)[kind] for kind in work.RULES}
        self.end_tick()
        [self.descriptor] = [each for each in self.segment.read_samples(None) if b"orders" in each]
        self.rehearse()
        gc.disable()
        # With a seat for each aim, a nursery has fewer pages to put back.
        self.seats = [Seat(self.orders, self.plans) for _ in AIMS]
        self.for_stops, self.for_forks = Seat(self.orders, self.plans), Seat(self.orders, self.plans, False)
        gc.enable()

    def rehearse(self):
        """Victims inherit what Python imports, caches and specialises on first use."""
        for version in range(20):
            forkmeter.load_rules("degrade", [{"resource": "lock", "count": version, "timeWindow": 1}])
        worker.declarations.clear()
        _native.refresh()
        self.plans = work.remembered_plans()
        _native.set_hooks(rules=self.plans)
        _native.refresh()
        for _ in range(20):
            self.end_tick()

    def run(self, kills):
        """Go on until that many kills in all have fallen inside an activity. Returns the counts so far."""
        while (left := kills - self.kills.total() + self.kills[None]) > 0:
            share = STOPPED_IN_A_LIMIT if AIMS[self.aim][0] in (Victim.take_limits, Victim.spend) else STOPPED
            if self.rng.random() < share and left >= MOST_DURING_A_STOP:
                self.stop_one()
            else:
                self.kill_one()
        self.check_thoroughly()
        self.events["finished jobs"], self.events["retirings"] = (
            self.ledger.finished,
            self.segment.sweep[3] // 2,
        )
        return self.kills, self.stops, self.phases, self.events

    # ---- Victims

    def send(self, seat, number):
        rng, notes, aim = self.rng, seat.notes, self.aim
        if rng.random() < 0.15:  # aims come in runs, so that a victim meets what the last one left half done
            self.aim = rng.choice(self.aims)
        method = AIMS[aim][0]
        # Each leap of the clock during a stop fills the segment, since the stopped worker holds sweeps up.
        may_leap = not self.stopped or self.stopped.tick == self.tick
        if method is Victim.spend and not self.stopped and self.ledger.is_near_a_limit():
            self.end_tick()  # a refusal writes nothing, and so has nothing to break
        if method is Victim.sweep and may_leap and not (self.segment.sweep[0] and rng.random() < 0.95):
            self.end_tick()
            self.sweeps.ask_for_a_retiring()
        notes[victim.AIM], notes[victim.SIGNAL], notes[victim.TICK] = aim, number, self.tick
        notes[victim.DELAY_NS] = int(1000 * self.reach[aim] * (10 if seat.is_forked else 1) * rng.random())
        notes[victim.CHOICE] = 2 + rng.getrandbits(30)
        if self.stopped and method in (Victim.take_limits, Victim.spend):
            notes[victim.CHOICE] = self.stopped.notes[victim.CHOICE]  # so that it meets the same limit
        notes[victim.MUST_END] = notes[victim.WRITING] = notes[victim.WRITTEN] = 0
        notes[DOING], seat.tick = victim.NOTHING, self.tick
        sweeper, was_due = self.sweeps.sweeper(), self.segment.sweep[0]
        seat.nursery.start()
        seat.pid, status = seat.nursery.wait()
        met = os.WSTOPSIG(status) if os.WIFSTOPPED(status) else -os.waitstatus_to_exitcode(status)
        assert met == number, f"a victim failed or crashed in {method.__name__}(), with the status {status}"
        activity = "retiring" if self.sweeps.sweeper() not in (0, sweeper) else ACTIVITIES[notes[DOING]]
        if activity == "retiring" and number == signal.SIGKILL:
            self.phases[PHASES[self.segment.sweep[2]]] += 1
        if method is Victim.sweep and was_due and not self.stopped:
            # One signal in six then comes after the sweep's end, so the others are spread over all of it.
            self.reach[aim] *= 1.01 if self.segment.sweep[0] else 0.95
        self.book(seat)
        if notes[DOING] >= 0:
            self.ledger.cut_into(notes[DOING])
        return activity

    def kill_one(self):
        seat = self.for_forks if self.rng.random() < FORKED else self.seats[self.aim]
        activity = self.send(seat, signal.SIGKILL)
        self.kills[activity] += 1
        self.events["kills of plain forks"] += seat.is_forked and bool(activity)
        self.check(seat)

    def stop_one(self):
        """Others work and die while it stands still. Then it finishes its job, or is killed too."""
        seat = self.for_stops
        self.stops[self.send(seat, signal.SIGSTOP)] += 1
        self.stopped = seat
        self.check(seat)
        for _ in range(self.rng.randint(1, MOST_DURING_A_STOP)):
            self.kill_one()
        seat.notes[victim.MUST_END] = 1
        number = self.rng.choice([signal.SIGCONT, signal.SIGCONT, signal.SIGKILL])
        os.kill(seat.pid, number)
        status = seat.nursery.wait()[1]
        assert status == (number if number == signal.SIGKILL else 0), f"a stopped victim ended with {status}"
        self.stopped = None
        self.book(seat)
        self.check(seat)

    def book(self, seat):
        notes, done = seat.notes, seat.notes[DONE:].tolist()
        for at, (now, before) in enumerate(zip(done, seat.booked, strict=True)):
            if now != before:
                self.ledger.book(at // 2, at % 2, now - before, is_timely=seat.tick == self.tick)
        seat.booked = done
        if notes[victim.WRITTEN] and seat is not self.for_stops and not self.stopped:
            self.versions = set()
        self.versions |= {notes[victim.WRITING], notes[victim.WRITTEN]} - {0}

    # ---- Its own work

    def do(self, job):
        is_refused = work.prepare(job, self.tick, self.orders)()
        self.ledger.book(job, is_refused)
        return is_refused

    def end_tick(self):
        """Keep the lasting series alive, add the tick's passing ones, and use up the limits that a signal met."""
        for job in JOBS:
            self.do(job)
        for job in work.jobs_of(*LIMITS):
            name, admitted = CALLS[job].resource, 0
            if is_spent := bool(self.ledger.unsure[0][name]) or self.rng.random() < 0.1:
                step = work.prepare(job, self.tick, self.orders)
                while admitted <= LIMITS[name].calls and not step():
                    admitted += 1
                self.ledger.book(job, False, admitted)
                self.ledger.book(job, True, admitted <= LIMITS[name].calls)
                self.events["limits used up"] += 1
            self.ledger.check_limit(name, is_spent)
        self.segment.advance(work.TICK_SECONDS * 10**9)
        self.tick += 1
        self.ledger.begin_tick()
        if self.stopped and self.stopped.notes[DOING] >= 0:
            self.ledger.may_be_admitted(self.stopped.notes[DOING])

    def free_permits(self):
        [job], count = work.jobs_of("pool"), 0
        with ExitStack() as held, suppress(forkmeter.Blocked):
            while count <= PERMITS:
                held.enter_context(forkmeter.entry("pool", detached=True)).add_traffic(sent=1)
                count += 1
        assert count <= PERMITS, f"limit exceeded: the pool has more than {PERMITS} permits"
        self.ledger.book(job, False, count)
        self.ledger.book(job, True)
        return count

    # ---- Checks

    def check(self, seat):
        figures, in_flight = glance(self.segment, self.descriptor)
        assert in_flight <= bool(self.stopped), f"{in_flight} calls of the dead are still in flight"
        self.ledger.check(figures, may_settle=not self.stopped)
        if AIMS[seat.notes[victim.AIM]][0] in (Victim.declare, Victim.operate):
            self.check_rules()

    def check_rules(self):
        assert all(each.content for each in store.read(self.segment)), "rules torn: a document cannot be read"
        in_force = store.in_force(self.segment)
        assert all(in_force.get(kind) == rules for kind, rules in self.steady_rules.items()), "rules lost"
        assert self.stopped or "degrade" not in in_force, "rules outlive the worker that loaded them"
        shown = in_force["authority"].rules[0]["limitApp"] if "authority" in in_force else "0"
        version = int(shown.partition(",")[0])
        assert version in self.versions, f"rules lost: {version} is in force, not one of {self.versions}"
        if not self.stopped:
            self.versions = {version}

    def check_thoroughly(self):
        """By the collector's own reading."""
        try:
            eventually(self.free_permits, PERMITS, seconds=3)  # those of the dead are back within 0.1 s
        except AssertionError as error:
            raise AssertionError(f"permit leaked, or one too many: {error}") from None
        figures, _ = served(take_snapshot(self.app))
        self.ledger.check({figure: figures[figure] for figure in self.ledger.least}, may_settle=True)
        self.check_rules()
        self.segment.check()
        for number, (count, _) in enumerate(self.segment.troubles()):
            assert not count or number == _native.TROUBLE_RETIRING_STALLED, TROUBLES[number]
        self.events["bytes of the segment"] = self.segment.used
