"""One segment's keys in play: what to report of them, and what to do with the store's answers.

All that matters is in the segment and the store, so a new `Host` goes on where another left off.

A small limit cannot be split so that every host has some. So a host that has spent all that it holds gets one call
more, on trust, while the fleet has spent less than the limit and the holds are within it. The store hears of that call
only once it is spent, so the fleet can pass a limit by one call for each host but one.
"""

from dataclasses import dataclass
from itertools import islice

from forkmeter_collector._leases import Leases
from forkmeter_exporter._quota import shares
from forkmeter_exporter._quota.store import (
    LEASE_SECONDS,
    MOST_KEYS,
    Answer,
    Reply,
    Report,
    Round,
    State,
    Store,
)

_SOON, _LATE = 1, 5  # seconds until a key that has not changed is looked at again


@dataclass(slots=True)
class _Key:
    id: int
    limit: int
    period: int
    name: str
    is_new_limit: bool = False
    lease: int | None = None  # as it is in the segment
    firm: int = 0  # the same without the call on trust
    used: int = 0
    asked: int = 0  # the segment's running total
    demand: float = 0
    demand_at: float = 0
    free_at: float = 0
    was_reset: bool = False  # here, and the store is yet to hear of it
    reset: int = 0  # the number of the last one from elsewhere that was carried out
    answer: Answer | None = None  # the last
    due: float = 0


class Host:
    def __init__(self, app: str, leases: Leases, store: Store) -> None:
        self._app, self.leases, self._store = app, leases, store
        self._keys: dict[int, _Key] = {}
        self._changed: dict[str, _Key] = {}  # in the order in which they are to be reported
        self._epoch = self._cursor = 0
        self._has_more_news, self._next_check = False, 0.0
        self.hosts, self.active_hosts = leases.hosts, 0
        self.without_room = 0  # leases that could not be written

    @property
    def keys_in_play(self) -> int:
        return len(self._keys)

    @property
    def is_behind(self) -> bool:
        """Whether a whole round's worth is waiting."""
        return self._has_more_news or len(self._changed) >= MOST_KEYS

    def look(self) -> None:
        """Find what workers have done since the last look."""
        now, keys, changed = self.leases.now(), self._keys, self._changed
        for id, limit, period, used, asked, lease, free_in_ns, was_reset in self.leases.read():
            key = keys.get(id)
            if key is None:
                key = self._add(id, limit, period)
                key.asked, key.is_new_limit = 0 if lease is None else asked, lease is None
            elif (used, asked, lease, limit, was_reset) == (key.used, key.asked, key.lease, key.limit, False):
                continue
            elif lease is None and key.lease is not None:  # its cell was made anew
                key.asked = 0
            if limit != key.limit:
                key.limit, key.is_new_limit = limit, True
            if lease != key.lease:
                key.lease, key.firm = lease, lease or 0
            # With no cap, a host that is asked without pause would leave the others nothing.
            demand = shares.faded(key.demand, now - key.demand_at) + (asked - key.asked) % 2**32
            key.demand, key.demand_at = min(demand, limit), now
            key.used, key.asked, key.free_at = used, asked, now + free_in_ns / 1e9
            key.was_reset |= was_reset
            changed[key.name] = key
        if now >= self._next_check:
            self._next_check = now + _SOON / 2
            changed.update({key.name: key for key in keys.values() if key.due <= now})

    def settle(self, *, is_leaving: bool = False) -> None:
        """One round trip. Raises `StoreError`, and then what was to be reported still is."""
        began = self.leases.now()
        batch = list(islice(self._changed.values(), MOST_KEYS))
        reports = [self._report(key, began) for key in batch]
        is_behind = len(self._changed) > len(batch)
        round = Round(self.leases.name, self._epoch, self._cursor, self.hosts, is_behind, is_leaving, reports)
        reply = self._store.settle(self._app, round)
        if is_leaving:
            return
        for key in batch:
            del self._changed[key.name]
            key.was_reset, key.is_new_limit, key.due = False, False, began + _LATE
        self._take(reply)
        self.leases.note_hosts(reply.hosts, began + LEASE_SECONDS - self.leases.now())

    def leave(self) -> None:
        """Report the last calls, and give the other hosts this one's share. Raises `StoreError`."""
        self.look()
        for _ in range(len(self._changed) // MOST_KEYS):
            self.settle()
        self.settle(is_leaving=True)

    def _add(self, id: int, limit: int, period: int) -> _Key:
        key = self._keys[id] = _Key(id, limit, period, f"{id:x}:{period}")
        return key

    def _report(self, key: _Key, now: float) -> Report:
        firm = shares.equal_share(key.limit, self.hosts or 1) if key.lease is None else key.firm
        demand = shares.faded(key.demand, now - key.demand_at)
        wanted = self._target(key, key.answer, demand) if key.answer else firm
        free_in_ms = max(int((key.free_at - now) * 1000), 0)
        hold = max(firm, key.used)
        return Report(
            key.name,
            key.limit,
            key.is_new_limit,
            hold,
            wanted,
            key.used,
            demand,
            free_in_ms,
            key.was_reset,
            key.reset,
        )

    def _target(self, key: _Key, answer: Answer, demand: float) -> int:
        if answer.state != State.IN_PLAY:
            return shares.equal_share(key.limit, self.hosts)
        budget = key.limit - answer.reserved
        free = budget - answer.used_by_active - key.used
        all_demand = demand + answer.demand_elsewhere
        return shares.target(budget, free, self.active_hosts, key.firm, key.used, demand, all_demand)

    def _take(self, reply: Reply) -> None:
        if reply.is_stranger or (reply.hosts, reply.active_hosts) != (self.hosts, self.active_hosts):
            self._changed.update({key.name: key for key in self._keys.values()})
        self._epoch, self._cursor, self._has_more_news = reply.epoch, reply.cursor, reply.has_more
        self.hosts, self.active_hosts = reply.hosts, reply.active_hosts
        now = self.leases.now()
        for answer in reply.answers:
            digits, _, period = answer.name.partition(":")
            key = self._keys.get(id := int(digits, 16))
            if answer.state != State.OVER:
                self._follow(key or self._add(id, answer.limit, int(period)), answer, now)
            elif key and key.name not in self._changed:
                self.leases.drop(key.id)
                del self._keys[id]

    def _follow(self, key: _Key, answer: Answer, now: float) -> None:
        """Write the lease that the answer allows, and see whether the store must hear of the key again."""
        if not key.is_new_limit:
            key.limit = answer.limit
        must_reset = answer.reset not in (0, key.reset)
        if key.lease is None or must_reset:  # what is spent here is known only after this
            if key.lease is None:
                key.lease = key.firm = shares.equal_share(key.limit, self.hosts)
            if not self._write(key, key.lease, answer, must_reset):
                return
            key.reset = answer.reset
            self._changed[key.name] = key
        demand = shares.faded(key.demand, now - key.demand_at)
        target = self._target(key, answer, demand)
        key.firm, key.answer = min(target, answer.hold), answer
        unheld = key.limit - answer.held_elsewhere - answer.hold
        free = key.limit - answer.reserved - answer.used_by_active - key.used
        is_trusted = key.firm == key.used and free > 0 and unheld >= 0
        if not self._write(key, key.firm + is_trusted, answer, False):
            return
        if max(key.firm, key.used) != answer.hold or (target > answer.hold and unheld > 0):
            self._changed[key.name] = key
        if shares.is_pressed(free, demand + answer.demand_elsewhere):
            key.due = now + _SOON
        elif answer.state == State.QUIET:
            key.due = now + _LATE
        else:  # nobody announces that the calls of a host that is gone have expired
            key.due = (
                now + _LATE + (answer.free_elsewhere_in_ms / 1000 if answer.used_elsewhere else key.period)
            )

    def _write(self, key: _Key, lease: int, answer: Answer, reset: bool) -> bool:
        """A key that the segment has no room for keeps the equal share, as the store takes it to."""
        free_in_ns = answer.free_elsewhere_in_ms * 10**6
        used = self.leases.write(
            key.id, key.limit, key.period, lease, answer.used_elsewhere, free_in_ns, reset
        )
        if used is None:
            self.without_room += 1
            del self._keys[key.id]
            self._changed.pop(key.name, None)
            return False
        if used != key.used:
            self._changed[key.name] = key
        key.lease, key.used = lease, used
        return True
