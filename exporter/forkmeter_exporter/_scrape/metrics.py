"""Every metric that the collector serves: its name, meaning and labels, and how series add up to it."""

from collections.abc import Sequence
from functools import partial

from forkmeter_collector import _health
from forkmeter_collector._apps import Survey
from forkmeter_collector._backlog import Kernel
from forkmeter_collector._grouping import ByCode, Label, SeriesGroups, durations, group
from forkmeter_collector._limits import breakers, limits
from forkmeter_collector._staffing import count_workers, is_down, live_versions
from forkmeter_collector._values import WAIT_BOUNDS, Snapshot
from forkmeter_collector._workers import worker_usage
from forkmeter_exporter._scrape.family import Family, Kind, Rows

_PLACE: tuple[Label, ...] = ("resource", "inbound")
_TIMED: tuple[Label, ...] = (*_PLACE, "request_code")
_CALL: tuple[Label, ...] = (*_PLACE, "origin", "request_code")
_INNER = ("endpoint", "parent", "resource")


def _grouped(snapshot: Snapshot, *labels: Label) -> tuple[SeriesGroups, list[Sequence[str]]]:
    """The groups, and a column of text for the application and for each label."""
    groups = durations(snapshot) if labels == _TIMED else group(snapshot, *labels)
    columns: list[Sequence[str]] = [[snapshot.app] * len(groups.keys)]
    for at, label in enumerate(labels):
        values = [key[at] for key in groups.keys]
        columns.append(["true" if each else "false" for each in values] if label == "inbound" else values)
    return groups, columns


def _by_code(labels: Sequence[Sequence[str]], counts: Sequence[ByCode]) -> Rows:
    """A row for each code of each group."""
    places = [at for at, pairs in enumerate(counts) for _ in pairs]
    columns = [[column[at] for at in places] for column in labels]
    codes = [code for pairs in counts for code, _ in pairs]
    return Rows([*columns, codes], [count for pairs in counts for _, count in pairs])


class _Families:
    def __init__(self) -> None:
        self.all: list[Family] = []
        counter, gauge = partial(self._declare, "counter"), partial(self._declare, "gauge")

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
        self.duration = self._declare(
            "histogram", "call_duration_seconds", "How long finished calls took.", *_TIMED
        )
        self.queue = self._declare(
            "histogram",
            "queue_duration_seconds",
            "From a proxy's X-Request-Start until the app had the request.",
        )
        self.first_byte = self._declare(
            "histogram",
            "first_byte_seconds",
            "How long streamed answers took to their first byte.",
            "resource",
        )
        self.in_flight = gauge("in_flight", "Calls that are running now in live workers.", *_PLACE)
        self.oldest = gauge(
            "oldest_call_age_seconds", "How long the oldest call in flight has run, or 0.", *_PLACE
        )
        self.inner_calls = counter("inner_calls", "Calls that finished within another call.", *_INNER)
        self.inner_errors = counter("inner_errors", "Inner calls that failed.", *_INNER)
        self.inner_seconds = counter("inner_seconds", "The summed durations of inner calls.", *_INNER)
        self.requests = counter("endpoint_calls", "Inbound calls that finished within no other.", "endpoint")
        self.own_seconds = counter(
            "own_seconds", "Their time in which no inner call was running.", "endpoint"
        )
        self.busy = counter("busy_seconds", "The summed time for which each worker had a request in hand.")
        self.workers = gauge(
            "workers", "Live workers, and other live processes that have recorded. No masters."
        )
        self.info = gauge("app_info", "1 for each FORKMETER_VERSION that has live workers.", "version")
        self.down = gauge("down", "1 if the app is a server and has no live worker.")
        self.backlog = gauge("listen_backlog", "Connections that wait for a worker to accept them.", "socket")
        self.backlog_limit = gauge("listen_backlog_limit", "How many connections may wait.", "socket")
        self.series = gauge("series", "Series in the segment. Idle ones stay until their room is wanted.")
        self.active_series = gauge(
            "active_series", "Series used within retire_after. Compare with forkmeter_series_limit."
        )
        self.series_limit = gauge("series_limit", "The segment's max_series.")
        self.overflowed = counter(
            "overflowed_calls",
            "Calls counted under __overflow__ for lack of room. Raise max_series or use fewer names.",
        )
        self.overflowed_updates = counter(
            "overflowed_updates",
            "Updates of the app's own metrics or the breakdown whose label set found no room.",
        )
        self.degraded = gauge(
            "degraded", "1 while figures or limits suffer for this reason. See forkmeter doctor.", "reason"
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

    def _declare(self, kind: Kind, name: str, help: str, *labels: str) -> Family:
        family = Family(f"forkmeter_{name}", kind, help, ("application", *labels))
        self.all.append(family)
        return family

    def add_series(self, snapshot: Snapshot) -> None:
        calls, labels = _grouped(snapshot, *_CALL)
        self.calls.blocks.append(_by_code(labels, calls.calls))
        self.errors.blocks.append(Rows(labels, calls.errors))
        self.abandoned.blocks.append(Rows(labels, calls.abandoned))
        self.blocked.blocks.append(_by_code(labels, calls.blocked))
        for direction, amounts in (("received", calls.received), ("sent", calls.sent)):
            self.traffic.blocks.append(Rows([*labels, [direction] * len(amounts)], amounts))

        timed, labels = _grouped(snapshot, *_TIMED)
        self.duration.blocks.append(Rows(labels, timed.seconds, timed.buckets, snapshot.shape.buckets))

        places, labels = _grouped(snapshot, *_PLACE)
        self.in_flight.blocks.append(Rows(labels, places.in_flight))
        self.oldest.blocks.append(Rows(labels, [age or 0 for age in places.oldest_seconds]))

    def add_breakdown(self, snapshot: Snapshot) -> None:
        app, rows = snapshot.app, snapshot.breakdown.items()
        inner = [(key, totals) for key, totals in rows if key.resource]
        self.inner_calls.add_rows((app, *key, totals.calls) for key, totals in inner)
        self.inner_errors.add_rows((app, *key, totals.errors) for key, totals in inner)
        self.inner_seconds.add_rows((app, *key, totals.seconds) for key, totals in inner)
        endpoints = [(key.endpoint, totals) for key, totals in rows if not key.resource]
        self.requests.add_rows((app, endpoint, totals.calls) for endpoint, totals in endpoints)
        self.own_seconds.add_rows((app, endpoint, totals.own_seconds) for endpoint, totals in endpoints)
        if snapshot.busy_seconds is not None:
            self.busy.add_rows([(app, snapshot.busy_seconds)])

    def add_rules(self, snapshot: Snapshot) -> None:
        app = snapshot.app
        self.limits.add_rows((app, kind, str(rule), *rest) for kind, rule, *rest in limits(snapshot))
        states = {(resource, str(rule)): state for resource, rule, state in breakers(snapshot)}
        self.breakers.add_rows((app, *labels, state) for labels, state in states.items())
        self.switch.add_rows([(app, int(snapshot.switched_on))])

    def add_waits(self, snapshot: Snapshot) -> None:
        for family, found in (self.queue, snapshot.queue_times), (self.first_byte, snapshot.first_bytes):
            if found:
                labels = list(zip(*((snapshot.app, *key) for key in found), strict=True))
                seconds, buckets = zip(*found.values(), strict=True)
                family.blocks.append(Rows(labels, seconds, buckets, WAIT_BOUNDS))

    def add_backlog(self, snapshot: Snapshot, kernel: Kernel) -> None:
        queues = kernel.backlog(snapshot.listening).queues
        self.backlog.add_rows((snapshot.app, each.address, each.waiting) for each in queues)
        self.backlog_limit.add_rows((snapshot.app, each.address, each.limit) for each in queues)

    def add_health(self, snapshot: Snapshot) -> None:
        app, usage = snapshot.app, list(worker_usage(snapshot))
        for family, value in (
            (self.workers, count_workers(snapshot)),
            (self.down, int(is_down(snapshot))),
            (self.series, sum(not series.is_remainder for series in snapshot.series)),
            (self.active_series, len(_health.active_series(snapshot))),
            (self.series_limit, snapshot.shape.max_series),
            (self.overflowed, _health.overflowed_calls(snapshot)),
            (self.overflowed_updates, _health.overflowed_updates(snapshot)),
            (self.segment_bytes, snapshot.segment_bytes),
            (self.segment_limit, snapshot.segment_limit_bytes),
            (self.readable, 1),
        ):
            family.add_rows([(app, value)])
        self.info.add_rows((app, version, 1) for version in live_versions(snapshot))
        lasting = _health.degradations(snapshot)
        self.degraded.add_rows((app, reason.name, int(reason in lasting)) for reason in _health.REASONS)
        for family, name in (
            (self.cpu, "cpu_seconds"),
            (self.memory, "resident_bytes"),
            (self.fds, "open_fds"),
        ):
            rows = ((app, str(each.lane), getattr(each, name)) for each in usage)
            family.add_rows(row for row in rows if row[-1] is not None)


OWN_NAMES = frozenset(
    family.name + suffix
    for family in _Families().all
    for suffix in ("", "_total", "_count", "_sum", "_bucket")
)


def families_of(survey: Survey) -> list[Family]:
    families, kernel = _Families(), Kernel()
    for snapshot in survey.snapshots:
        families.add_series(snapshot)
        families.add_breakdown(snapshot)
        families.add_rules(snapshot)
        families.add_health(snapshot)
        families.add_waits(snapshot)
        families.add_backlog(snapshot, kernel)
    families.readable.add_rows((app, 0) for app in survey.skipped)
    families.degraded.add_rows(
        (app, _health.PRIVATE.name, int(app in survey.private)) for app in survey.skipped
    )
    return families.all
