"""Traffic by request code, as a table, as JSON and as the collector's log lines."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NoReturn

from forkmeter_collector._apps import Apps
from forkmeter_collector._errors import SegmentError
from forkmeter_collector._traffic import Code, Intervals, Traffic
from forkmeter_exporter._text import printable, table

_logger = logging.getLogger("forkmeter.traffic")

_MOST_LOGGED = 50  # codes in one distribution


def _distribution(amounts: Mapping[str, int]) -> str:
    """As RocketMQ prints one, largest first. A code that could pass for part of the format is quoted."""
    ranked = [(code, amount) for code, amount in Counter(amounts).most_common() if amount > 0]
    shown = [f"{code if code.replace('_', '').isalnum() else repr(code)}:{amount}" for code, amount in ranked]
    if rest := ranked[_MOST_LOGGED:]:
        shown[_MOST_LOGGED:] = [f"({len(rest)} more):{sum(amount for _, amount in rest)}"]
    return printable(f"{{{', '.join(shown)}}}")


def traffic_table(codes: Mapping[Code, Traffic]) -> str:
    whole = sum(traffic.received + traffic.sent for traffic in codes.values()) or 1
    rows = [
        {
            "inbound": str(code.inbound).lower(),
            **({"resource": code.resource} if code.resource else {}),
            "code": code.request_code or "-",
            "calls": traffic.calls,
            "received": traffic.received,
            "sent": traffic.sent,
            "share": f"{(traffic.received + traffic.sent) / whole:.1%}",
            "replies": _distribution(traffic.replies),
            "reply-bytes": _distribution(traffic.reply_bytes),
        }
        for code, traffic in codes.items()
    ]
    if not rows:
        return "no call with a request code or with bytes has finished yet\n"
    return table({name: len(name) + 2 for name in rows[0]}, [list(row.values()) for row in rows])


def traffic_json(codes: Mapping[Code, Traffic]) -> list[dict[str, object]]:
    return [
        {
            "inbound": code.inbound,
            **({"resource": code.resource} if code.resource else {}),
            "request_code": code.request_code,
            "calls": traffic.calls,
            "received": traffic.received,
            "sent": traffic.sent,
            "replies": {
                reply: {"calls": calls, "bytes": traffic.reply_bytes[reply]}
                for reply, calls in traffic.replies.items()
            },
        }
        for code, traffic in codes.items()
    ]


def log_lines(app: str, codes: Mapping[Code, Traffic]) -> Iterator[str]:
    for inbound in (True, False):
        if chosen := {
            code.request_code: traffic for code, traffic in codes.items() if code.inbound == inbound
        }:
            replies, reply_bytes = Counter[str](), Counter[str]()
            for traffic in chosen.values():
                replies.update(traffic.replies)
                reply_bytes.update(traffic.reply_bytes)
            start = f"app {app}, {'inbound' if inbound else 'outbound'}"
            by_request = (
                f"{name} {_distribution({code: getattr(traffic, name) for code, traffic in chosen.items()})}"
                for name in ("calls", "received", "sent")
            )
            yield f"{start} by request code: {' '.join(by_request)}"
            yield f"{start} replies by response code: calls {_distribution(replies)} bytes {_distribution(reply_bytes)}"


class TrafficLog:
    """Logs what has happened since it was made."""

    def __init__(self, apps: Apps) -> None:
        self._apps, self._intervals = apps, Intervals()
        self._take_lines()

    def _take_lines(self) -> list[str]:
        lines: list[str] = []
        for app in self._apps.names():
            with suppress(SegmentError):  # a scrape says why
                lines += log_lines(app, self._intervals.since_last(app))
        return lines

    def run(self, seconds: float) -> NoReturn:
        while True:
            time.sleep(seconds)
            for line in self._take_lines():
                _logger.info("%s", line)
