"""Calls and bytes by request code, in total or since an earlier snapshot."""

from collections import Counter
from collections.abc import Mapping
from itertools import starmap
from types import MappingProxyType
from typing import NamedTuple

from forkmeter_collector._grouping import Label, group
from forkmeter_collector._values import Snapshot


class Code(NamedTuple):
    inbound: bool
    request_code: str
    resource: str = ""  # empty unless resources are kept apart


def _frozen(counts: Counter[str]) -> Mapping[str, int]:
    return MappingProxyType(counts)


class Traffic(NamedTuple):
    received: int = 0
    sent: int = 0
    # By response code, and 0 for any other. A reply is what an inbound call sent, or an outbound one received.
    replies: Mapping[str, int] = _frozen(Counter())
    reply_bytes: Mapping[str, int] = _frozen(Counter())

    @property
    def calls(self) -> int:
        return sum(self.replies.values())

    def __sub__(self, earlier: "Traffic") -> "Traffic":
        return Traffic(
            self.received - earlier.received,
            self.sent - earlier.sent,
            _frozen(Counter(self.replies) - Counter(earlier.replies)),
            _frozen(Counter(self.reply_bytes) - Counter(earlier.reply_bytes)),
        )


def traffic_by_code(snapshot: Snapshot, *, by_resource: bool = False) -> Mapping[Code, Traffic]:
    """Heaviest first. Calls with neither a request code nor any bytes are left out."""
    labels: list[Label] = (
        ["inbound", "request_code", "resource"] if by_resource else ["inbound", "request_code"]
    )
    groups = group(
        snapshot, *labels, where=lambda each: each.calls and (each.request_code or each.received or each.sent)
    )
    replies, reply_bytes = (
        [_frozen(Counter(dict(pairs))) for pairs in column] for column in (groups.calls, groups.reply_bytes)
    )
    codes = zip(
        starmap(Code, groups.keys),
        map(Traffic, groups.received, groups.sent, replies, reply_bytes),
        strict=True,
    )
    return dict(sorted(codes, key=lambda item: (-item[1].received - item[1].sent, item[0])))


class Intervals:
    """Differences between successive readings. It resets nothing, so any number can run."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[int, Mapping[Code, Traffic]]] = {}

    def since_last(self, snapshot: Snapshot) -> Mapping[Code, Traffic]:
        """For a segment not seen before, that is everything in it."""
        identity, earlier = self._last.get(snapshot.app, (None, {}))
        if identity != snapshot.identity:
            earlier = {}
        totals = traffic_by_code(snapshot)
        self._last[snapshot.app] = snapshot.identity, totals
        changes = {code: traffic - earlier.get(code, Traffic()) for code, traffic in totals.items()}
        return {code: change for code, change in changes.items() if change != Traffic()}
