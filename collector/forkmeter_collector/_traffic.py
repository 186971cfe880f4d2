"""Calls and bytes by request code, in total or since an earlier snapshot."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from forkmeter_collector._snapshot import Snapshot


class Code(NamedTuple):
    inbound: bool
    request_code: str
    resource: str  # empty unless resources are kept apart


@dataclass
class Traffic:
    received: int = 0
    sent: int = 0
    # By response code. A reply is what an inbound call sent, or an outbound one received.
    replies: Counter[str] = field(default_factory=Counter)
    reply_bytes: Counter[str] = field(default_factory=Counter)

    @property
    def calls(self) -> int:
        return self.replies.total()

    def __sub__(self, earlier: "Traffic") -> "Traffic":
        return Traffic(
            self.received - earlier.received,
            self.sent - earlier.sent,
            self.replies - earlier.replies,
            self.reply_bytes - earlier.reply_bytes,
        )


def traffic_by_code(snapshot: Snapshot, *, by_resource: bool = False) -> dict[Code, Traffic]:
    """Heaviest first. Calls with neither a request code nor any bytes are left out."""
    codes: defaultdict[Code, Traffic] = defaultdict(Traffic)
    for series in snapshot.series:
        if series.calls and (series.request_code or series.received or series.sent):
            traffic = codes[Code(series.inbound, series.request_code, series.resource if by_resource else "")]
            traffic.received += series.received
            traffic.sent += series.sent
            traffic.replies.update(dict(series.calls))
            traffic.reply_bytes.update(dict(series.reply_bytes))
    return dict(sorted(codes.items(), key=lambda item: (-item[1].received - item[1].sent, item[0])))


class Intervals:
    """Differences between successive readings. It resets nothing, so any number can run."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[int, dict[Code, Traffic]]] = {}

    def since_last(self, snapshot: Snapshot) -> dict[Code, Traffic]:
        """For a segment not seen before, that is everything in it."""
        identity, earlier = self._last.get(snapshot.app, (None, {}))
        if identity != snapshot.identity:
            earlier = {}
        totals = traffic_by_code(snapshot)
        self._last[snapshot.app] = snapshot.identity, totals
        changes = {code: traffic - earlier.get(code, Traffic()) for code, traffic in totals.items()}
        return {code: change for code, change in changes.items() if change != Traffic()}
