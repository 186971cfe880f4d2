"""Hosts on a simulated clock. Their segments are models; all else is real, with the script on a real Redis."""

import random
from collections import Counter, deque
from dataclasses import dataclass

import redis

from forkmeter_exporter._quota import store
from forkmeter_exporter._quota.host import Host

STEP = 0.01


@dataclass
class Cell:
    key: tuple
    lease: int | None = None
    asked: int = 0
    used_elsewhere: int = 0
    was_reset: bool = False


class Segment:
    """What a real one does, for keys that are (id, limit, period)."""

    def __init__(self, fleet, name):
        self._fleet, self.name = fleet, name
        self.hosts, self._good_until = 0, 0
        self.cells, self._spent = {}, {}

    def now(self):
        return self._fleet.now

    def spent(self, key):
        spent = self._spent.setdefault(key[0], deque())
        while spent and spent[0] <= self.now() - key[2]:
            spent.popleft()
        return spent

    def ask(self, key, calls=1):
        spent, share, cell = self.spent(key), -(-key[1] // (self.hosts or 1)), self.cells.get(key[0])
        has_lease = cell and cell.lease is not None and self.now() < self._good_until
        admitted = max(min(calls, (min(cell.lease, key[1]) if has_lease else share) - len(spent)), 0)
        spent.extend([self.now()] * admitted)
        if len(spent) > share // 8 or cell:
            cell = self.cells.setdefault(key[0], Cell(key))
            cell.key, cell.asked = key, cell.asked + calls
        return admitted

    def reset(self, key):
        self.spent(key).clear()
        self.cells.setdefault(key[0], Cell(key)).was_reset = True

    def note_hosts(self, hosts, good_for):
        self.hosts, self._good_until = hosts, self.now() + good_for

    def read(self):
        rows = []
        for cell in self.cells.values():
            spent = self.spent(key := cell.key)
            free_in = int((spent[0] + key[2] - self.now()) * 1e9) if spent else 0
            rows.append((*key, len(spent), cell.asked % 2**32, cell.lease, free_in, cell.was_reset))
        return rows

    def write(self, id, limit, period, lease, used_elsewhere, free_in_ns, reset):
        key = id, limit, period
        cell = self.cells.setdefault(id, Cell(key))
        cell.key, cell.lease, cell.used_elsewhere, cell.was_reset = key, lease, used_elsewhere, False
        if reset:
            self.spent(key).clear()
        return len(self.spent(key))

    def drop(self, id):
        del self.cells[id]


class Link:
    """One host's way to the store."""

    def __init__(self, fleet):
        self._fleet, self.is_cut, self.loss = fleet, False, 0

    def settle(self, app, round):
        fleet = self._fleet
        if self.is_cut or fleet.rng.random() < self.loss:
            raise store.StoreError("the request was lost")
        fleet.redis.set("now", int(fleet.now * 1000))
        reply = fleet.store.settle(app, round)
        fleet.reports += len(round.reports)
        if fleet.rng.random() < self.loss:
            raise store.StoreError("the reply was lost")
        return reply


class Fleet:
    def __init__(self, port, monkeypatch, hosts=3, seed=0):
        clock = "redis.call('TIME')"
        assert clock in store.SCRIPT
        with monkeypatch.context() as patch:
            patch.setattr(
                store, "SCRIPT", store.SCRIPT.replace(clock, "{0, redis.call('GET', 'now') * 1000}")
            )
            self.store = store.Store(f"redis://127.0.0.1:{port}")
        self.redis = redis.Redis("127.0.0.1", port)
        self.redis.flushall()
        self.rng, self._steps, self.reports = random.Random(seed), 0, 0
        self.segments, self.links, self.collectors, self._turns = [], [], [], []
        self.refused = 0
        self.most_spent = Counter()  # by key, in any window
        for _ in range(hosts):
            self.add_host()
        self.run(1.5)

    @property
    def now(self):
        return 1_000_000 + self._steps * STEP

    def add_host(self):
        self.segments.append(Segment(self, f"host-{len(self.segments)}"))
        self.links.append(Link(self))
        self.collectors.append(None)
        self._turns.append(self._steps)
        self.start_collector(-1)

    def start_collector(self, at):
        self.collectors[at] = Host("shop", self.segments[at], self.links[at])

    def ask(self, at, key, calls=1):
        admitted = self.segments[at].ask(key, calls)
        self.refused += calls - admitted
        self.most_spent[key] = max(self.most_spent[key], sum(len(each.spent(key)) for each in self.segments))
        return admitted

    def run(self, seconds, key=None, rates=()):
        """Ask each host at random, at its rate a second. Returns what each admitted."""
        admitted = [0] * len(rates)
        for _ in range(round(seconds / STEP)):
            self._steps += 1
            for at, rate in enumerate(rates):
                if calls := int(rate * STEP * self.rng.uniform(0.5, 1.5) + self.rng.random()):
                    admitted[at] += self.ask(at, key, calls)
            for at, collector in enumerate(self.collectors):
                if collector and self._steps >= self._turns[at]:
                    self._turns[at] = self._steps + self.rng.randint(4, 7)
                    collector.look()
                    try:
                        collector.settle()
                    except store.StoreError:
                        continue
        return admitted
