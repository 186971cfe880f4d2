"""Every metric that the collector serves: its name, meaning and labels, and how series add up to it."""

from functools import lru_cache, partial

from prometheus_client.utils import floatToGoString

from forkmeter._formats.family import Block, Family
from forkmeter_collector import _health
from forkmeter_collector._apps import Apps, Survey
from forkmeter_collector._backlog import Backlog, Kernel
from forkmeter_collector._limits import breakers, limits
from forkmeter_collector._reader import Reader
from forkmeter_collector._staffing import count_workers, is_down, live_versions
from forkmeter_collector._tally import BuiltInTables, CallTables, Table, Tally
from forkmeter_collector._values import TICK_NS, WAIT_BOUNDS, Snapshot
from forkmeter_collector._workers import worker_usage
from forkmeter_exporter._scrape.custom import custom_families

_PLACE = ("resource", "inbound")
_TIMED = (*_PLACE, "request_code")
_CALL = (*_PLACE, "origin", "request_code")
_INNER = ("endpoint", "parent", "resource")


_TICKS = 1e9 / (TICK_NS or 1)  # in a second


@lru_cache(maxsize=64)
def _bound_labels(bounds: tuple[float, ...]) -> tuple[str, ...]:
    return *map(floatToGoString, bounds), "+Inf"


def _show(
    family: Family,
    app: str,
    table: Table,
    column: int = 0,
    divisor: float = 1,
    bounds: tuple[float, ...] | None = None,
    **fixed: str,
) -> None:
    """The table has the family's labels after `application`, but for those that are given."""
    columns = {name: at for at, name in enumerate(family.labels[1:])}
    labels: dict[str, int | str] = {"application": app, **columns, **fixed}
    family.blocks.append(
        Block(table, labels, column, divisor, () if bounds is None else _bound_labels(bounds))
    )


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
        self.refusals = counter(
            "rule_refusals",
            "Calls that a rule refused or, in a dry run, would have.",
            "kind",
            "rule",
            "dry_run",
        )
        self.keys = gauge("quota_keys", "Budgets in the segment. A key has one for each limit that binds it.")
        self.keys_limit = gauge("quota_keys_limit", "The segment's max_keys.")
        self.breakers = gauge("breaker_state", "0 if closed, 1 if open, 2 if half-open.", "resource", "rule")
        self.switch = gauge("switched_on", "0 while /setSwitch has stopped all counting and rules.")
        self.cpu = counter("worker_cpu_seconds", "CPU time of the lane's present worker.", "lane")
        self.memory = gauge("worker_resident_memory_bytes", "Resident memory of the lane's worker.", "lane")
        self.fds = gauge("worker_open_fds", "File descriptors that the lane's worker has open.", "lane")

    def _declare(self, kind: str, name: str, help: str, *labels: str) -> Family:
        family = Family(f"forkmeter_{name}", kind, help, [], ("application", *labels))
        self.all.append(family)
        return family

    def add_series(self, app: str, tables: CallTables, bounds: tuple[float, ...]) -> None:
        _show(self.calls, app, tables.responses)
        _show(self.errors, app, tables.calls, 0)
        _show(self.abandoned, app, tables.calls, 1)
        _show(self.blocked, app, tables.refusals)
        _show(self.traffic, app, tables.calls, 2, direction="received")
        _show(self.traffic, app, tables.calls, 3, direction="sent")
        _show(self.duration, app, tables.timings, 0, _TICKS, bounds)
        _show(self.in_flight, app, tables.places, 0)
        _show(self.oldest, app, tables.places, 1)

    def add_built_in(self, app: str, tables: BuiltInTables) -> None:
        inner, endpoints = tables.breakdown.having(3), tables.breakdown.having(1)
        _show(self.inner_calls, app, inner, 0)
        _show(self.inner_errors, app, inner, 1)
        _show(self.inner_seconds, app, inner, 2, _TICKS)
        _show(self.requests, app, endpoints, 0)
        _show(self.own_seconds, app, endpoints, 3, _TICKS)
        _show(self.queue, app, tables.queue_times, bounds=WAIT_BOUNDS)
        _show(self.first_byte, app, tables.first_bytes, bounds=WAIT_BOUNDS)

    def add_rules(self, app: str, snapshot: Snapshot) -> None:
        self.limits.add_rows(
            ((kind, str(rule), *rest) for kind, rule, *rest in limits(snapshot)), application=app
        )
        refusals = snapshot.refusals.counts.items()
        self.refusals.add_rows(
            ((kind, name, str(is_dry).lower(), count) for (kind, name, is_dry), count in refusals),
            application=app,
        )
        states = {(resource, str(rule)): state for resource, rule, state in breakers(snapshot)}
        self.breakers.add_rows(((*labels, state) for labels, state in states.items()), application=app)

    def add_backlog(self, app: str, backlog: Backlog) -> None:
        self.backlog.add_rows(((each.address, each.waiting) for each in backlog.queues), application=app)
        self.backlog_limit.add_rows(((each.address, each.limit) for each in backlog.queues), application=app)

    def add_health(self, app: str, snapshot: Snapshot, tally: Tally) -> None:
        for family, value in (
            (self.switch, snapshot.switched_on),
            (self.busy, snapshot.busy_seconds),
            (self.workers, count_workers(snapshot)),
            (self.down, is_down(snapshot)),
            (self.series, tally.series),
            (self.active_series, tally.active_series),
            (self.series_limit, snapshot.shape.max_series),
            (self.keys, snapshot.quota_keys[0]),
            (self.keys_limit, snapshot.quota_keys[1]),
            (self.overflowed, _health.overflowed_calls(snapshot)),
            (self.overflowed_updates, _health.overflowed_updates(snapshot)),
            (self.segment_bytes, snapshot.segment_bytes),
            (self.segment_limit, snapshot.segment_limit_bytes),
            (self.readable, 1),
        ):
            if value is not None:
                family.add_rows([(value,)], application=app)
        self.info.add_rows(((version, 1) for version in live_versions(snapshot)), application=app)
        lasting, usage = _health.degradations(snapshot), list(worker_usage(snapshot))
        self.degraded.add_rows(
            ((reason.name, reason in lasting) for reason in _health.REASONS), application=app
        )
        for family, name in (
            (self.cpu, "cpu_seconds"),
            (self.memory, "resident_bytes"),
            (self.fds, "open_fds"),
        ):
            rows = ((str(each.lane), getattr(each, name)) for each in usage)
            family.add_rows((row for row in rows if row[-1] is not None), application=app)


OWN_NAMES = frozenset(
    family.name + suffix
    for family in _Families().all
    for suffix in ("", "_total", "_count", "_sum", "_bucket")
)


def families_of(survey: Survey) -> list[Family]:
    """forkmeter's own, from tallied snapshots."""
    families, kernel = _Families(), Kernel()
    for snapshot in survey.snapshots:
        assert snapshot.tally
        families.add_series(snapshot.app, snapshot.tally.of_calls, snapshot.shape.buckets)
        families.add_built_in(snapshot.app, snapshot.tally.built_in)
        families.add_rules(snapshot.app, snapshot)
        families.add_health(snapshot.app, snapshot, snapshot.tally)
        families.add_backlog(snapshot.app, kernel.backlog(snapshot.listening))
    for app in survey.skipped:
        families.readable.add_rows([(0,)], application=app)
        families.degraded.add_rows([(_health.PRIVATE.name, app in survey.private)], application=app)
    return families.all


def read_families(apps: Apps, *, with_fine: bool = False, with_custom: bool = True) -> list[Family]:
    survey = apps.survey(partial(Reader.tallied, with_fine=with_fine))
    return families_of(survey) + (custom_families(survey.snapshots, OWN_NAMES) if with_custom else [])
