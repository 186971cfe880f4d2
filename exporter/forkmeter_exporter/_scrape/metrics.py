"""Every metric that the collector serves: its name, meaning and labels, and how series add up to it."""

from functools import cache
from operator import add
from typing import Literal

from forkmeter import _native
from forkmeter_collector._limits import breakers, limits
from forkmeter_collector._running import oldest_calls
from forkmeter_collector._snapshot import Snapshot, Survey
from forkmeter_collector._workers import worker_usage
from forkmeter_exporter._scrape.family import Distribution, Family, Histograms, Labels, Scalars, escape

_CALL = ("resource", "inbound", "origin", "request_code")


class _Families:
    def __init__(self) -> None:
        self.all: list[Family] = []
        counter, gauge = self._counter, self._gauge

        self.calls = counter(
            "calls", "Calls that finished, with or without an error.", *_CALL, "response_code"
        )
        self.errors = counter("errors", "Finished calls that failed.", *_CALL)
        self.abandoned = counter(
            "abandoned", "Calls that never exited, as when their worker was killed inside them.", *_CALL
        )
        self.blocked = counter("blocked", "Calls that were refused before they began.", *_CALL, "kind")
        self.traffic = counter(
            "traffic_bytes", "Bytes that finished calls received and sent.", *_CALL, "direction"
        )
        self.duration = Histograms(
            "forkmeter_call_duration_seconds",
            "How long finished calls took.",
            ("application", "resource", "inbound", "request_code"),
        )
        self.all.append(self.duration)
        self.in_flight = gauge(
            "in_flight", "Calls that are running now in live workers.", "resource", "inbound"
        )
        self.oldest = gauge(
            "oldest_call_age_seconds",
            "How long the oldest call in flight has run, or 0.",
            "resource",
            "inbound",
        )
        self.workers = gauge("workers", "Live processes that have recorded a call.")
        self.series = gauge("series", "Series in the segment. Compare with forkmeter_series_limit.")
        self.series_limit = gauge("series_limit", "The segment's max_series.")
        self.overflowed = counter(
            "overflowed_calls",
            "Calls counted under __overflow__ for lack of room. Raise max_series or use fewer names.",
        )
        self.segment_bytes = gauge("segment_bytes", "Shared memory that the segment holds.")
        self.segment_limit = gauge(
            "segment_limit_bytes", "Shared memory that the segment would hold when full."
        )
        self.readable = gauge(
            "segment_readable",
            "1 if the segment could be read. If 0, /healthz and the collector's log say why.",
        )
        self.limits = gauge(
            "rule_limit", "A rule's limit.", "kind", "rule", "resource", "limit_app", "measure"
        )
        self.breakers = gauge("breaker_state", "0 if closed, 1 if open, 2 if half-open.", "resource", "rule")
        self.switch = gauge("switched_on", "0 while /setSwitch has stopped all counting and rules.")
        self.cpu = counter("worker_cpu_seconds", "CPU time of the lane's present worker.", "lane")
        self.memory = gauge("worker_resident_memory_bytes", "Resident memory of the lane's worker.", "lane")
        self.fds = gauge("worker_open_fds", "File descriptors that the lane's worker has open.", "lane")

    def _declare(self, name: str, kind: Literal["counter", "gauge"], help: str, labels: Labels) -> Scalars:
        family = Scalars(f"forkmeter_{name}", kind, help, ("application", *labels))
        self.all.append(family)
        return family

    def _counter(self, name: str, help: str, *labels: str) -> Scalars:
        return self._declare(name, "counter", help, labels)

    def _gauge(self, name: str, help: str, *labels: str) -> Scalars:
        return self._declare(name, "gauge", help, labels)

    def add_series(self, snapshot: Snapshot) -> None:
        """Series that differ only in context are one here. This loop is most of a scrape, so it spells keys itself."""
        app, overflowed, ages, escaped = escape(snapshot.app), 0, oldest_calls(snapshot), cache(escape)
        calls, blocked, errors, abandoned = (
            self.calls.rows,
            self.blocked.rows,
            self.errors.rows,
            self.abandoned.rows,
        )
        traffic, in_flight, oldest = self.traffic.rows, self.in_flight.rows, self.oldest.rows
        durations: dict[bytes, tuple[tuple[int, ...], int]] = {}
        for series in snapshot.series:
            inbound = b"true" if series.inbound else b"false"
            place = b'application="%b",resource="%b",inbound="%b"' % (app, escape(series.resource), inbound)
            in_flight[place] = in_flight.get(place, 0) + series.in_flight
            oldest[place] = max(oldest.get(place, 0), ages.get(series.ordinal, 0))

            request_code = escaped(series.request_code)
            call = b'%b,origin="%b",request_code="%b"' % (place, escaped(series.origin), request_code)
            errors[call] = errors.get(call, 0) + series.errors
            abandoned[call] = abandoned.get(call, 0) + series.abandoned
            for code, count in series.calls:
                key = b'%b,response_code="%b"' % (call, escaped(code))
                calls[key] = calls.get(key, 0) + count
                if _native.OVERFLOW in (code, series.origin):
                    overflowed += count
            for kind, count in series.blocked:
                key = b'%b,kind="%b"' % (call, escaped(kind))
                blocked[key] = blocked.get(key, 0) + count
            received, sent = call + b',direction="received"', call + b',direction="sent"'
            traffic[received] = traffic.get(received, 0) + series.received
            traffic[sent] = traffic.get(sent, 0) + series.sent

            timed = b'%b,request_code="%b"' % (place, request_code)
            if so_far := durations.get(timed):
                durations[timed] = tuple(map(add, so_far[0], series.buckets)), so_far[1] + series.ticks
            else:
                durations[timed] = series.buckets, series.ticks
        bounds = snapshot.shape.buckets
        for key, (buckets, ticks) in durations.items():
            self.duration.rows[key] = Distribution(bounds, buckets, ticks * _native.TICK_NS / 1e9)
        self.overflowed[snapshot.app,] = overflowed

    def add_rules(self, snapshot: Snapshot) -> None:
        for kind, rule, resource, limit_app, measure, value in limits(snapshot):
            self.limits[snapshot.app, kind, str(rule), resource, limit_app, measure] = value
        for resource, rule, state in breakers(snapshot):
            self.breakers[snapshot.app, resource, str(rule)] = state
        self.switch[snapshot.app,] = int(snapshot.switched_on)

    def add_health(self, snapshot: Snapshot) -> None:
        key = (snapshot.app,)
        self.workers[key] = len(snapshot.lanes)
        self.series[key] = len(snapshot.series)
        self.series_limit[key] = snapshot.shape.max_series
        self.segment_bytes[key] = snapshot.segment_bytes
        self.segment_limit[key] = snapshot.segment_limit_bytes
        self.readable[key] = 1
        for lane, *figures in worker_usage(snapshot):
            for family, value in zip((self.cpu, self.memory, self.fds), figures, strict=True):
                if value is not None:
                    family[snapshot.app, str(lane)] = value


OWN_NAMES = frozenset(
    family.name + suffix
    for family in _Families().all
    for suffix in ("", "_total", "_count", "_sum", "_bucket")
)


def families_of(survey: Survey) -> list[Family]:
    families = _Families()
    for snapshot in survey.snapshots:
        families.add_series(snapshot)
        families.add_rules(snapshot)
        families.add_health(snapshot)
    for app in survey.skipped:
        families.readable[app,] = 0
    return families.all
