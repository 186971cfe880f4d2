"""Settle every app's leases with the store, from a thread of its own."""

import logging
import threading
import time
from contextlib import suppress

from forkmeter._formats.family import Family
from forkmeter_collector._apps import Apps
from forkmeter_collector._errors import NoSegmentError, SegmentError
from forkmeter_collector._leases import Leases
from forkmeter_exporter._quota.host import Host
from forkmeter_exporter._quota.store import Store, StoreError
from forkmeter_exporter._text import printable

_logger = logging.getLogger("forkmeter.quota")

_INTERVAL_SECONDS = 0.05
_RETRY_SECONDS = 0.2  # well within the time for which a restarted store waits for its hosts
_REST = 3  # seconds for each one of CPU, so that many keys slow the rounds and not the scrapes or the app
_LONGEST_REST = 0.5
_MOST_ROUNDS = 20  # for one app, before the next has its turn
_STOP_SECONDS = 3
_STORE = ""  # in place of an app's name, for the trouble that they all have


class Settler:
    def __init__(self, apps: Apps, store: Store) -> None:
        self._apps, self._store = apps, store
        self._hosts: dict[str, Host] = {}  # the apps with live workers, unless another collector has them
        self._unclaimed: dict[str, Leases] = {}
        self._troubles: dict[str, str] = {}
        self._rounds = dict.fromkeys(("settled", "failed"), 0)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        _logger.info("sharing limits through %s", printable(self._store.place))
        self._thread.start()

    def stop(self) -> None:
        """An app that is still serving keeps its share, for the next collector."""
        self._stopping.set()
        self._thread.join(_STOP_SECONDS)

    def troubles(self) -> list[str]:
        silent = [
            f"app {app} shares its limits with {count} silent {'host' if count == 1 else 'hosts'}"
            for app, host in self._hosts.copy().items()
            if host.active_hosts
            and (count := host.hosts - host.active_hosts)
            and _STORE not in self._troubles
        ]
        return [*self._troubles.values(), *silent]

    def families(self) -> list[Family]:
        def family(name: str, kind: str, meaning: str, *labels: str) -> Family:
            return Family(f"forkmeter_quota_{name}", kind, meaning, [], labels)

        hosts, troubles = self._hosts.copy(), self._troubles
        up = family("store_up", "gauge", "0 if an app's leases cannot be settled. /healthz says why.")
        up.add_rows([(int(not troubles),)])
        rounds = family("store_rounds", "counter", "Round trips to the quota store.", "outcome")
        rounds.add_rows(self._rounds.items())
        sharing = family("hosts", "gauge", "Hosts that share the app's limits.", "application", "state")
        for app, host in hosts.items():
            if host.active_hosts and _STORE not in troubles:
                active = host.active_hosts
                sharing.add_rows([(app, "active", active), (app, "silent", host.hosts - active)])
        keys = family("leases", "gauge", "Keys whose budget is being moved between hosts.", "application")
        keys.add_rows((app, host.keys_in_play) for app, host in hosts.items())
        lost = family("leases_lost", "counter", "Leases that the segment had no room for.", "application")
        lost.add_rows((app, host.without_room) for app, host in hosts.items())
        return [up, rounds, sharing, keys, lost]

    def _run(self) -> None:
        is_last = False
        while not is_last:
            is_last, began, cpu = self._stopping.is_set(), time.monotonic(), time.thread_time()
            troubles = self._settle_all()
            self._report(troubles)
            interval = _RETRY_SECONDS if _STORE in troubles else _INTERVAL_SECONDS
            rest = min(_REST * (time.thread_time() - cpu), _LONGEST_REST)
            self._stopping.wait(max(began + interval - time.monotonic(), rest))
        for leases in [*self._unclaimed.values(), *(host.leases for host in self._hosts.values())]:
            leases.close()

    def _settle_all(self) -> dict[str, str]:
        troubles = {}
        for app in dict.fromkeys([*self._hosts, *self._unclaimed, *self._apps.names()]):
            try:
                host = self._host_of(app)
                if host and _STORE not in troubles:
                    self._settle(host)
            except StoreError as error:
                self._rounds["failed"] += 1
                troubles[_STORE] = (
                    f"cannot settle with {self._store.place}, so this host keeps to its equal share: {error!s:.200}"
                )
            except NoSegmentError:
                pass
            except Exception as error:
                cause = str(error) if isinstance(error, SegmentError) else repr(error)
                troubles[app] = f"cannot share the limits of app {app}: {cause}"
                if broken := self._hosts.pop(app, None):
                    broken.leases.close()
        return troubles

    def _host_of(self, app: str) -> Host | None:
        if host := self._hosts.get(app):
            if host.leases.is_serving():
                return host
            with suppress(StoreError):  # it is then forgotten in time
                host.leave()
            self._hosts.pop(app).leases.close()
        leases = self._unclaimed.pop(app, None) or Leases(app)
        if not leases.is_current():
            leases.close()
        elif leases.is_serving() and leases.claim():
            self._hosts[app] = Host(app, leases, self._store)
        else:
            self._unclaimed[app] = leases
        return self._hosts.get(app)

    def _settle(self, host: Host) -> None:
        host.look()
        for _ in range(_MOST_ROUNDS):
            host.settle()
            self._rounds["settled"] += 1
            if not host.is_behind:
                break

    def _report(self, troubles: dict[str, str]) -> None:
        before, self._troubles = self._troubles, {app: printable(line) for app, line in troubles.items()}
        for app in troubles.keys() - before.keys():
            _logger.error("%s", self._troubles[app])
        if _STORE in before and _STORE not in troubles and self._hosts:
            _logger.info("the quota store answers again")
