"""Notice when an app's server is started anew, or its workers say that they are of another version."""

import os
import time
from typing import NamedTuple

from forkmeter._segment import deployment
from forkmeter._segment.complaints import SERVES
from forkmeter_collector._staffing import live_versions
from forkmeter_collector._values import Snapshot

_MOST_KEPT = 200
_SAME_DEPLOY_MS = 10_000  # a server may be seen a moment before its version is


class Deploy(NamedTuple):
    """It came between these two times."""

    after_ms: int
    at_ms: int
    version: str


def _started_ms(server: int, now_ms: int) -> int:
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - deployment.began(server) / os.sysconf("SC_CLK_TCK")
    return now_ms - round(max(age, 0) * 1000)


class Deploys:
    def __init__(self) -> None:
        self.all: tuple[Deploy, ...] = ()
        self._servers: set[int] = set()
        self._versions: set[str] = set()
        self._last_ms: int | None = None

    def look(self, snapshot: Snapshot) -> None:
        servers = {
            lane.deployment & ~deployment.IS_WORKER for lane in snapshot.lanes if lane.complaints & SERVES
        }
        servers.discard(0)  # the first release's
        versions, now_ms = set(live_versions(snapshot)), snapshot.now_ms
        version = ", ".join(sorted(versions - self._versions or versions))
        if self._last_ms is None:
            if servers and deployment.began(max(servers)):
                self.all = (Deploy(at_ms := _started_ms(max(servers), now_ms), at_ms, version),)
        elif self.all and not self.all[-1].version and now_ms - self.all[-1].at_ms < _SAME_DEPLOY_MS:
            self.all = (*self.all[:-1], self.all[-1]._replace(version=version))
        elif servers - self._servers or versions - self._versions:
            self.all = (*self.all[-_MOST_KEPT:], Deploy(self._last_ms, now_ms, version))
        # While every worker is being replaced there are none, and their successors are no deploy.
        self._servers, self._versions = servers or self._servers, versions or self._versions
        self._last_ms = now_ms
