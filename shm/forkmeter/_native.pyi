"""The C core. Only `Entry`, `entry` and `context` are public, through `forkmeter`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from mmap import mmap
from types import TracebackType
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, final

_T = TypeVar("_T")
_Shape: TypeAlias = tuple[int, int, tuple[float, ...], bool, int]  # as settings.Shape
_Standing: TypeAlias = tuple[int, int, int, float]  # as in _rules/quota_keys.py

LAYOUT: int
MIN_SERIES: int
MAX_SERIES: int
MAX_WORKERS: int
MAX_BOUNDS: int
MIN_KEYS: int
MAX_KEYS: int
LARGEST_LIMIT: int
REACH_HOST: int
REACH_FLEET: int
REACH_EACH_HOST: int
TICK_NS: int
ZERO_BUCKET: int
COUNT_BITS: int
MERGE_SUM: int
MERGE_MIN: int
MERGE_MAX: int
MERGE_LATEST: int
MERGE_BY_LANE: int
KIND_COUNTER: int
KIND_GAUGE: int
KIND_SUMMARY: int
KIND_UNKNOWN: int
KIND_HISTOGRAM: int
PAST_SECONDS: int
DOCUMENTS: int
LARGEST_DOCUMENT: int
MOST_CHECKS: int
OP_NOTHING: int
OP_REFUSE: int
OP_GATE: int
OP_PERMITS: int
OP_WARM: int
OP_QUEUE: int
OP_SLOW: int
OP_CROWDED: int
OP_BREAKER: int
OP_VALUE_TOKENS: int
OP_VALUE_QUEUE: int
OP_VALUE_PERMITS: int
OP_VALUE_QUOTA: int
OP_QUOTA: int
OP_SLOT: int
MEASURE_OWN: int
MEASURE_PASSED: int
MEASURE_PASSED_BY_SECOND: int
MEASURE_FINISHED: int
MEASURE_MILLISECONDS: int
MEASURE_SHORTEST: int
MEASURE_IN_FLIGHT: int
BREAKER_CLOSED: int
BREAKER_OPEN: int
BREAKER_HALF_OPEN: int
TROUBLE_SERIES_OVERFLOW: int
TROUBLE_LABEL_SET_OVERFLOW: int
TROUBLE_RULE_NOT_ENFORCED: int
TROUBLE_LIMITS_POOLED: int
TROUBLE_WINDOWS_MISSING: int
TROUBLE_IN_FLIGHT_MISSING: int
TROUBLE_RETIRING_STALLED: int
TROUBLE_SEGMENT_REPLACED: int
TROUBLE_PERCENTILES_ROUGH: int
TROUBLE_KEYS_POOLED: int
TROUBLE_QUOTA_LOCAL: int
FROM_PRIVATE_MEMORY: int
SHARING_UNSET: int
SHARING_TOGETHER: int
SHARING_EACH: int
SHARING_EACH_LATEST: int
SHARING_EACH_SUM: int
SHARING_EACH_MIN: int
SHARING_EACH_MAX: int
CHECK_NUMBERS: int
READS: int
TAKES: int
WARM_LIMIT: int
GAUGE_SHOWN: int
GAUGE_MARK: int
GAUGE_CELLS: int
FIRST_EXEMPLAR: int
SQLITE: int
POSTGRESQL: int
MYSQL: int
OVERFLOW: str
BREAKDOWN: str  # a descriptor; see breakdown.h
DEFAULT_CONTEXT: str

@final
class Entry:
    response_code: int | str | None
    @property
    def _standing(self) -> _Standing | None:
        """With the tightest limit of the quotas that it has passed."""
    def __enter__(self) -> Entry: ...
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None, /
    ) -> None: ...
    def exit(self) -> None: ...
    def fail(self) -> None: ...
    def add_traffic(self, received: int = 0, sent: int = 0) -> None: ...
    def as_parent(self) -> AbstractContextManager[None, None]: ...
    def _so_far(self) -> tuple[str, float] | None:
        """The resource as it is stored, and the seconds since the start. `None` unless it is being recorded."""
    def _backdate(self, started_ns: int, arrival: object, /) -> None:
        """Time a request from then, and give it the calls made so far in `arrival`, unless that is `None`."""
    def _follow(self, traceparent: object, /) -> None:
        """Take that header's trace for this call and its inner ones, if it is sampled."""
    def _suspend(self) -> AbstractContextManager[None, None]:
        """Step out of this open call, and return the branch that steps back in."""
    def _exit_with(self, error: BaseException, failure_code: int | str | None = None, /) -> None:
        """End the call as if `error` had left its `with` block: the one way for an adapter that has caught one.

        If `error` is a failure, as any timeout is, a `failure_code` replaces the response code. A cancellation
        gives the code `cancelled` to a call that has none. `cause.h` says which exceptions are which.
        """
    def _resume(self) -> float:
        """Begin a call that queues, if its turn has come. Returns the seconds left to wait, or 0."""
    def _branch(self) -> AbstractContextManager[None, None]:
        """A chain that starts at this call, is current inside each `with`, and resumes where it left off."""

def entry(
    resource: str,
    *,
    origin: str | None = None,
    request_code: int | str | None = None,
    inbound: bool = False,
    count: int = 1,
    args: Sequence[object] = (),
    detached: bool = False,
    key: object = None,
) -> Entry: ...
def context(name: str, origin: str | None = None) -> AbstractContextManager[None, None]: ...
def awaited_entry(*resource: str, **arguments: Any) -> Entry:
    """Like `entry`, but it never sleeps: the call may still be queueing, until `_resume` says otherwise."""

def request_entry(
    context: str,
    resource: str,
    origin: str,
    request_code: int | str | None,
    awaited: bool = False,
    args: Sequence[object] = (),
    request: object = None,  # from which quotas read their keys
    /,
) -> Entry:
    """An inbound entry at the top of a fresh context."""

def arrival(context: str, /) -> AbstractContextManager[None, None]:
    """A context for one request whose call has yet to begin. `endpoint.h` tells more."""

def give_up(arrival: object, /) -> None:
    """Its call will never begin."""

def here() -> AbstractContextManager[None, None]:
    """The present place in the call tree, to be entered again anywhere."""

def branch() -> AbstractContextManager[None, None] | None:
    """The present chain, for one other thread to go on with. Unlike `here`, it lets go of calls as they end."""

def is_in_context() -> bool:
    """Whether there is a named context or an open entry."""

def sql_verb(statement: object, dialect: int, /) -> str | None:
    """One of a fixed list, or `_OTHER`. `None` unless the statement is text or bytes, and not empty."""

def tidying_verbs() -> frozenset[str]:
    """Those that keep a transaction, a session or a cursor in order."""

def set_on_type(kind: type, name: str, value: object, /) -> None:
    """`setattr`, also for a class that is written in C."""

def name_connection(kind: type[_T], connection: _T, resource: str | None, /) -> None:
    """Give an `sqlite3.Connection` its resource for as long as it lives. With `None` it is not metered."""

def sqlite_method(
    kind: str, helper: Callable[..., Any], original: Callable[..., Any], /
) -> Callable[..., Any]:
    """Counts what a `cursor` or a connection's `shortcut` runs, its `commit`, `rollback` or `exit`, or a `fetch`.

    Their helper is `entry`. That of `init` is called after the original, with the same arguments.
    """

def sqlite_next(original: _T, /) -> _T:
    """What takes the place of `sqlite3.Cursor.__next__`."""

def fetch_clock() -> int: ...
def add_fetch(resource: str, began: int, /) -> None:
    """Add the time since `fetch_clock()` gave `began` to the breakdown, with no call; see `fetch.h`."""

def watch_send(call: Entry, send: _T, has_body: bool, /, *divert: object) -> _T:
    """An ASGI `send` that gives the call its status and bytes, and exits it with the body's end.

    `divert` is nothing, or a function with the scope and `receive`, as `Sender` in calls/asgi.c tells.
    """

def usual_route(scope: object, shortcut: tuple[object, ...], /) -> str | None:
    """The route of an HTTP request with no root path, if `shortcut` has met it as a plain one."""

def begin_asgi(
    scope: object, receive: object, send: _T, resource: str, origin: str, usual: tuple[object, ...], /
) -> tuple[Entry, _T | None]:
    """Note the time in the queue, begin a call that may await its turn, and follow its `traceparent`.

    It comes with its `watch_send` if it is a GET that has begun, and has nothing more to be counted.
    """

def flask_dispatcher(steps: tuple[Any, ...], /) -> Callable[..., Any]: ...
def find_header(headers: object, name: bytes, /) -> bytes | None: ...
def admit_to_roster(title: str, name: str, size: int, /) -> bool:
    """Whether the name is, or can now be, one of at most `size` that the app's workers have lately used."""

def key_digest(key: object, /) -> int: ...
def spend_quota(terms: object, key: object, request: object, amount: int, /) -> tuple[bool, _Standing | None]:
    """Whether the amount fitted, and how the key stands, unless it is exempt."""

def look_at_quota(terms: object, key: object, request: object, /) -> tuple[bool, _Standing | None]: ...
def reset_quota(terms: object, key: object, request: object, /) -> object: ...
def make_leases() -> None:
    """Make the table in which the collector writes leases."""

def now() -> int: ...
def is_detailed() -> bool: ...

class Window(NamedTuple):
    passed: int
    blocked: int
    finished: int
    failed: int
    microseconds: int

_Tables = TypeVar("_Tables", bound=tuple[Table, ...])
_SampleRow = tuple[bytes, int, int, bool, tuple[float, ...], bytes, int, bytes]

class Series(NamedTuple):
    ordinal: int  # tells it from all others that its segment has ever had
    context: str  # empty if that has been retired
    resource: str
    inbound: bool
    origin: str
    request_code: str
    calls: tuple[tuple[str, int], ...]  # by response code
    blocked: tuple[tuple[str, int], ...]  # by kind
    errors: int
    abandoned: int
    in_flight: int
    received: int
    sent: int
    reply_bytes: tuple[tuple[str, int], ...]  # by response code: sent if inbound, else received
    ticks: int  # summed durations, in units of TICK_NS
    buckets: tuple[int, ...]  # cumulative; the last is +Inf
    last_second: int  # Unix time of the latest event; 0 if there was none
    second: Window | None  # None unless windows were asked for
    minute: Window | None
    is_remainder: bool  # it has totals that were carried over, or counted in a context that has been retired
    born_ms: int  # the Unix time since which it counts; 0 if that is not known
    fine: bytes  # the words of layout.h, in no order. Their calls are in `buckets` too

class Node(NamedTuple):
    context: str
    resource: str
    parent: str | None  # a resource in the same context

class Lane(NamedTuple):
    number: int
    pid: int
    pid_namespace: int
    in_flight: int
    calls: tuple[
        tuple[int, int], ...
    ]  # of the oldest 512 of those, the series' ordinal and the start in Unix ms
    complaints: int  # bits of _segment/complaints.py
    deployment: int  # as _segment/deployment.py marks it; 0 for the first release

class Reading(NamedTuple):
    now_ns: int
    contexts: list[str]
    nodes: list[Node]  # empty unless windows were asked for
    series: list[Series]
    lanes: list[Lane]  # the live ones
    # Durations that still belong in the histogram of a resource, direction and request code. Nothing else here counts.
    retired: list[Series]

_Exemplar = tuple[int, tuple[str, ...], float, float]  # its bucket, names and values by turns, value and time
_TableRow = tuple[tuple[str, ...], tuple[float, ...], tuple[float, ...], list[_Exemplar]]

@final
class Table:
    """Figures by label set; see tables/table.h. A row is its labels, values, cumulative buckets and exemplars.

    The three methods that write give some rows from `first` on, and the number of the next.
    """

    def __new__(
        cls,
        labels: int,
        values: int = 1,
        *,
        gauge: int = ...,  # how its lanes merge. MERGE_BY_LANE gives it a further label
        forgets_the_dead: bool = False,
        bounds: tuple[float, ...] = ...,  # a histogram's, without +Inf
        zero_threshold: float = 0,  # with 0 it keeps no fine buckets
    ) -> Table: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[_TableRow]: ...
    def add(
        self,
        labels: tuple[str, ...],
        cells: tuple[float, ...],  # as a sample has them
        born_ms: int = 0,
        fine: bytes = b"",
        lane: int = 0,
        rank: int = 0,
        is_alive: bool = True,
        /,
    ) -> None: ...
    def add_exemplar(
        self, labels: tuple[str, ...], bucket: int, pairs: tuple[str, ...], value: float, time: float, /
    ) -> None: ...
    def having(self, labels: int, /) -> Table:
        """The rows whose last label that is not empty makes that many, with only those."""
    def text(
        self,
        first: int,
        before: tuple[bytes | int, ...],  # the labels before `le`, as texts and the columns between them
        after: tuple[bytes | int, ...],
        lines: tuple[tuple[object, ...], ...],  # see `struct line`
        divisor: float,
        as_floats: bool,
        /,
    ) -> tuple[bytes, int]: ...
    def protobuf(
        self,
        first: int,
        kind: int,
        labels: tuple[tuple[bytes, bytes | int], ...],
        column: int,
        divisor: float,
        /,
    ) -> tuple[bytes, int]: ...
    def otlp(
        self,
        first: int,
        kind: int,
        labels: tuple[tuple[bytes, bytes | int], ...],
        column: int,
        divisor: float,
        now_ns: int,
        /,
    ) -> tuple[bytes, int]: ...

class Seconds(NamedTuple):
    ordinal: int
    resource: str
    inbound: bool
    origin: str
    request_code: str
    seconds: tuple[tuple[int, Window], ...]  # by Unix second, oldest first; only those with any event
    settled: Window  # the totals when the present second began
    calls_since: int
    received: int  # up to now, like the rest
    sent: int
    latest: Window  # the totals
    durations: bytes  # as `pack_durations` gives them; empty for the first release

class Metric:
    _children: dict[tuple[str, ...], Any]
    _labelnames: tuple[str, ...]
    _forgets_at_fork: bool
    _has_other_values: bool
    _is_removed: bool  # it no longer writes to the segment, or its definition is too large to
    def _describe(
        self,
        descriptor: bytes,
        key: bytes,
        overflow_key: bytes,
        sharing: int,
        cells: int,
        is_lasting: bool,
        forgets_the_dead: bool,
        bounds: tuple[float, ...],
        /,
    ) -> None: ...
    def _change(self, cell: int, amount: float, adds: bool, /) -> None:
        """Change the object's own value. Setting a cell that all processes add to changes it by the difference."""
    def _own(self, cell: int, /) -> float: ...
    def _set_own(self, cell: int, value: float, /) -> None:
        """Leave the segment as it is."""
    def _set_total(self, cell: int, value: float, /) -> None:
        """Leave the object's own value as it is."""
    def _show(self) -> None: ...
    def _write_text(self, key: bytes, variant: int, text: bytes, /) -> bool: ...
    def _erase(self, key: bytes, /) -> None: ...
    def _has_a_balance(self) -> bool:
        """Whether it is a gauge whose next change depends on a value that only this object remembers."""
    def _is_shown(self) -> bool: ...
    def _stop(self) -> None: ...

def add_fast_methods(metric: type[Metric], kind: str, /) -> None: ...

@final
class Hold:
    """Keeps a document alive until it is freed or its process ends."""

@final
class Segment:
    switched_on: bool
    detailed_traffic_size: bool | None  # the operator's choice
    retire_after: int
    filling_until: int  # these three are carrying.py's
    carried_to: int
    carried_at: int
    def __new__(
        cls, memory: mmap | memoryview, keeper: object, fd: int, path: str, time_shift: int, /
    ) -> Segment:
        """`keeper` owns the memory and `fd`, which is -1 for private memory."""
    @property
    def path(self) -> str: ...
    @property
    def identity(self) -> int: ...
    @property
    def shape(self) -> _Shape: ...
    @property
    def now_ns(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def used(self) -> int: ...
    @property
    def is_discarded(self) -> bool:
        """Whether its name was taken away on purpose."""
    @property
    def attachments(self) -> int:
        """How many this process has to it, the present one and those of calls in flight."""
    @property
    def sweep(self) -> tuple[bool, int, int, int]:
        """For tests: whether a step is due, the PID of who is taking one or 0, the phase, and the last retiring."""
    def troubles(self) -> list[tuple[int, int]]:
        """By `TROUBLE_` number: how much of it there has been, and when last, or 0."""
    def note(self, trouble: int, count: int = 1, /) -> None: ...
    def alert(self) -> None:
        """Make every worker look at the segment before its next call."""
    def read(
        self, windows: bool, without: int = 0, make_taker: Callable[[], Callable[[Series], object]] = ..., /
    ) -> Reading:
        """`without` is the identity of a segment whose carried totals are to be left out."""
    def read_since(self, used_since: int, windows: bool, /) -> Reading:
        """With only the series that were used in that second or later."""
    def read_seconds(self, first: int, used_since: int, /) -> tuple[int, list[Seconds]]:
        """The present second, and up to `PAST_SECONDS` before it, from `first` on, of each series used lately."""
    def sum_seconds(self, groups: tuple[tuple[int, ...], ...], /) -> list[tuple[Window, ...]]:
        """For each group of ordinals, its last 60 finished seconds."""
    def read_breakers(self) -> list[tuple[int, int, str, int]]:
        """Each one's salt, fingerprint, resource and state."""
    def open_breakers(self) -> list[tuple[int, int, str, int]]:
        """Likewise for those that are not closed, with the millisecond from which each lets a probe through."""
    def read_samples(
        self, descriptor: bytes | None, without: int = 0, used_since: int = 0, /
    ) -> dict[bytes, list[_SampleRow]]:
        """One family's samples or all, by descriptor.

        Each has its labels, variant, rank, whether its owner lives, values, text, and `born_ms` and `fine` as a series.
        """
    def read_tables(
        self, descriptor: bytes | None, table_for: Callable[[bytes], Table | None], without: int, /
    ) -> dict[bytes, tuple[Table | None, list[_SampleRow], tuple[int, int]]]:
        """Likewise, but values with plain labels go into the family's table. The last are its declarers."""
    def tally(
        self, empty_tables: Callable[[], _Tables], active_since: int, without: int, /
    ) -> tuple[Reading, _Tables, int, int, int]:
        """A reading with only the series in flight, the tables of `_tally.py`, and how many series there are in all,
        active and inbound."""
    def read_refused(self) -> list[tuple[int, int, int, int]]:
        """The keys refused most lately: each one's rule number, digest, count and last second."""
    def count_keys(self) -> tuple[int, int]:
        """How many budgets there are, and how many there can be."""
    def read_leases(
        self, seen: bytearray = ..., /
    ) -> list[tuple[int, int, int, int, int, int | None, int, bool]]:
        """Each shared budget in play: its id, limit, period, what is used, the demand so far, its lease, the ns until
        the oldest call expires, and whether the app has reset it. With `seen`, only those that have changed since
        it was last given."""
    def write_lease(
        self, id: int, limit: int, seconds: int, lease: int, elsewhere: int, free_in_ns: int, reset: bool, /
    ) -> int | None:
        """What is used after the writing, or `None` if there is no room."""
    def drop_lease(self, id: int, /) -> None: ...
    def note_hosts(self, hosts: int, good_for_ns: int, /) -> None: ...
    def read_hosts(self) -> int: ...
    def read_busy(self) -> tuple[int, int, list[tuple[int, int, bool]]]:
        """The time, the base, and each lane's `fm_busy` with whether a live process is busy there. See busy.h."""
    def read_declarers(self) -> dict[bytes, tuple[int, int]]:
        """By descriptor, the deployment that keeps the family, and the newest that has had it. See `fm_family`."""
    def read_deployments(self) -> set[int]:
        """Those of the live processes, with their marks."""
    def documents(self) -> list[tuple[int, int, bool, bytes]] | None:
        """Each one's shelf, number, whether it is held, and bytes. `None` if they kept changing."""
    def write_document(self, shelf: int, expected_number: int, data: bytes, hold: bool, /) -> Hold | None: ...
    def hold_document(self, shelf: int, number: int, /) -> Hold | None: ...
    def check(self) -> None:
        """Raise `DamagedSegmentError` if `read` would."""
    def advance(self, nanoseconds: int, /) -> None: ...
    def is_current(self) -> bool: ...

def plan(shape: _Shape, /) -> tuple[int, int]:
    """A segment's size, and how many of its first bytes must exist for `initialise`."""

def initialise(memory: mmap, shape: _Shape, clock_offset: int, now: int, manual_clock: bool, /) -> None: ...
def discard(fd: int, path: str, even_in_use: bool, /) -> Literal["discarded", "in use", "contended"]: ...
def is_in_use(fd: int, /) -> bool: ...
def compare_and_swap(memory: mmap, offset: int, width: int, expected: int, new: int, /) -> int:
    """Swap a word of 4 or 8 bytes if it is `expected`, and return what it was. A truncated file reads as 0."""

def attach(segment: Segment, detailed_traffic_size: bool, deployment: int, /) -> bool: ...
def detach() -> None: ...
def complain(complaint: int, holds: bool, /) -> None: ...
def is_listening(fd: int, /) -> bool: ...
def carry_series(
    source: int,
    is_retired: bool,
    labels: tuple[str, bool, str, str],
    context: str,
    parent: str,
    last_second: int,
    codes: Sequence[tuple[object, ...]],  # each with its calls and its replies' bytes
    refusals: Sequence[tuple[object, ...]],  # likewise
    others: tuple[float, ...],  # errors, abandoned calls, the requests' bytes and ticks
    buckets: Sequence[float],  # not cumulative
    born_ms: int,
    fine: bytes,
    /,
) -> None: ...
def carry_sample(
    source: int,
    descriptor: bytes,
    shared_cells: int,
    is_lasting: bool,
    key: bytes,
    variant: int,
    values: tuple[float, ...],
    text: bytes,
    born_ms: int,
    fine: bytes,
    /,
) -> None: ...
def pack_durations(fine: bytes, calls: int, /) -> bytes:
    """A series' calls by fine bucket, in the format of the collector's `_durations.py`."""

def add_durations(parts: Iterable[bytes], /) -> bytes: ...
def subtract_durations(whole: bytes, part: bytes, /) -> bytes:
    """No count falls below 0."""

def carry_breaker(salt: int, fingerprint: int, resource: str, open_until_ms: int, /) -> None: ...
def attached() -> Segment | None: ...
def seat() -> tuple[int, bool] | None:
    """Attach, and give this process's lane and whether no other has ever had one."""

def node_figures(resource: str, /) -> tuple[int, Window, Window]: ...
def refresh() -> None:
    """Attach, and read the rules again."""

def pause_briefly() -> None:
    """Sleep for a millisecond. Other threads run meanwhile, but no other greenlet does."""

def set_hooks(
    *,
    attach: Callable[[], list[str]] = ...,  # find a segment and attach to it; returns warnings
    report: Callable[[list[str]], object] = ...,
    tend: Callable[[], list[str]] = ...,  # called at each look at the segment; returns warnings
    tend_while: bool | bytes = ...,  # but only if this is true, or a path at which there is something
    rules: Callable[[Segment, Any], tuple[object, list[str]]] = ...,  # a planner, and warnings
    may_wait: Callable[[bool], bool] = ...,  # whether a caller that awaits, or one that does not, may queue
    sleep: Callable[[float], object] = ...,
    streaming: Callable[
        [Entry, int, object], object
    ] = ...,  # an ASGI stream's first chunk's size, and its headers
    file_size: Callable[[Any], int] = ...,  # of an ASGI message that hands the server a file
    find_tracer: Callable[
        [], list[str]
    ] = ...,  # called once OpenTelemetry is imported, until it sets `spans`
    spans: object = ...,  # the ContextVar that is not empty where there may be a span; None for none
    trace: Callable[
        [], bytes | None
    ] = ...,  # the ids of the current span's trace and its own, if it is sampled
    serving: Callable[[], object] = ...,  # called before each attachment's first inbound call
) -> None: ...
