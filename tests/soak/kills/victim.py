"""A worker that has the kernel kill or stop it, some microseconds into what it was told to do."""

import itertools
import mmap
import time
import traceback

import forkmeter
from forkmeter import _native
from forkmeter._rules import schema, store, worker
from tests.soak.kills.work import COUNTING, JOBS, door, jobs_of, prepare
from tests.soak.year.processes import SignalTimer

# The driver writes the first of a seat's notes, and the victim those from DOING on.
AIM, SIGNAL, DELAY_NS, TICK, CHOICE, MUST_END, DOING, WRITING, WRITTEN, DONE = range(10)
LEAD_NS = 35_000  # setting a timer can take most of this in a virtual machine
NOTHING, JOINING, LOADING = -1, -2, -3  # what it may be doing besides a job


def new_notes():
    """From DONE on, each job has a count of the times that it was admitted, and one of those that it was refused."""
    return memoryview(mmap.mmap(-1, 8 * (DONE + 2 * len(JOBS)))).cast("q")


class _Tripwire:
    """A segment that starts the timer as a document is written, which is a small part of loading rules."""

    def __init__(self, segment, start):
        self._segment, self._start = segment, start

    def __getattr__(self, name):
        return getattr(self._segment, name)

    def write_document(self, *arguments):
        self._start()
        return self._segment.write_document(*arguments)


class Victim:
    def __init__(self, notes, orders, plans):
        self.notes, self.orders, self.plans, self.timer = notes, orders, plans, None

    def live(self):
        try:
            self.timer = SignalTimer(self.notes[SIGNAL])
            AIMS[self.notes[AIM]][0](self)
        except BaseException:
            traceback.print_exc()
            raise

    def start_timer(self):
        if timer := self.timer:
            notes, self.timer = self.notes, None
            doing, notes[DOING], ready = notes[DOING], NOTHING, time.monotonic_ns() + LEAD_NS
            timer.set((LEAD_NS + notes[DELAY_NS]) / 1e9)
            while time.monotonic_ns() < ready:
                pass
            notes[DOING] = doing

    def repeat(self, jobs, practice=0):
        """Do the jobs by turns, and start the timer after the first few."""
        notes, first = self.notes, self.notes[CHOICE] % len(jobs)
        steps = [(job, prepare(job, notes[TICK], self.orders)) for job in jobs[first:] + jobs[:first]]
        turns = itertools.cycle(steps)
        _native.set_hooks(rules=self.plans)
        _native.now()  # which takes a lane
        for some in itertools.islice(turns, practice), turns:
            for job, step in some:
                if notes[MUST_END]:
                    return
                notes[DOING] = job
                notes[DONE + 2 * job + step()] += 1
                notes[DOING] = NOTHING
            self.start_timer()

    def pick(self, jobs):
        return [jobs[self.notes[CHOICE] % len(jobs)]]

    def join(self):
        self.notes[DOING] = JOINING
        _native.set_hooks(rules=self.plans)
        self.start_timer()
        _native.now()
        self.notes[DOING] = NOTHING
        self.repeat(jobs_of("page"))

    def record(self):
        self.repeat([*jobs_of("page"), COUNTING], practice=4)

    def make_series(self):
        self.repeat(self.pick(jobs_of("shop", "db")))

    def sweep(self):
        """The driver has seen to it that a step is due, which comes first in a call."""
        self.repeat(self.pick(jobs_of("page")))

    def take_limits(self):
        self.repeat(self.pick(jobs_of("rate", "pool")), practice=1)

    def spend(self):
        self.repeat(self.pick(jobs_of("exact", "blocks", "two limits")), practice=self.notes[CHOICE] % 5 > 0)

    def versions(self):
        _native.set_hooks(rules=worker._follow)
        _native.now()
        for version in itertools.count(self.notes[CHOICE]):
            if self.notes[MUST_END]:
                return
            self.notes[DOING] = LOADING
            yield version
            self.notes[DOING] = NOTHING

    def declare(self):
        for version in self.versions():
            self.start_timer()
            forkmeter.load_rules("degrade", [{"resource": "lock", "count": version, "timeWindow": 1}])
            assert [rule["count"] for rule in worker.rules_about("lock")] == [version], (
                "its rules do not bind it"
            )

    def operate(self):
        for version in self.versions():
            rules = schema.parse("authority", door(version)).rules
            self.notes[WRITING] = version
            store.set_by_operator(_Tripwire(_native.attached(), self.start_timer), "authority", rules)
            self.notes[WRITTEN] = version


# What a victim can be told to do, its share of the victims, and the most microseconds until the signal.
# For a sweep, the driver fits those to this machine.
AIMS = [
    (Victim.join, 5, 150),
    (Victim.record, 31, 20),
    (Victim.make_series, 10, 40),
    (Victim.sweep, 22, 100),
    (Victim.take_limits, 10, 20),
    (Victim.spend, 19, 20),
    (Victim.declare, 2, 900),
    (Victim.operate, 3, 80),
]
