"""What a worker reads back of its app's own metrics. A segment that cannot be read has none."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TypeVar

from forkmeter import _native
from forkmeter._errors import SegmentError
from forkmeter._prometheus import families, folding, storage
from forkmeter._prometheus.folding import Family
from forkmeter._prometheus.storage import Definition, Labels
from forkmeter._segment import attach, deployment, upgrade
from forkmeter._segment.interface import Readable, SampleRow, StoredFamily

_Result = TypeVar("_Result")


def _read(what: Callable[[list[Readable]], _Result], nothing: _Result) -> _Result:
    _native.now()  # attaches
    if segment := _native.attached():
        with suppress(SegmentError):
            if segment.path and (old := upgrade.open_old(attach.current_settings().app)):
                return what([old, segment])
        with suppress(SegmentError):
            return what([segment])
    return nothing


def rows(descriptor: bytes) -> Sequence[SampleRow]:
    return _read(lambda segments: upgrade.read_samples(segments, descriptor).get(descriptor, []), [])


def stored(descriptor: bytes | None = None) -> dict[bytes, StoredFamily]:
    return _read(lambda segments: families.read_stored(segments, descriptor), {})


def served() -> list[Family]:
    """What the collector serves."""
    return _read(
        lambda segments: families.choose(families.among(families.read_stored(segments), segments[-1]))[0], []
    )


def declared() -> dict[bytes, tuple[int, int]]:
    return _read(lambda segments: segments[-1].read_declarers(), {})


def declared_by_this_deployment() -> list[bytes]:
    own = deployment.own()
    return [descriptor for descriptor, (keeper, newest) in declared().items() if keeper <= own <= newest]


def is_left_over(descriptor: bytes) -> bool:
    """Whether only deployments that have ended have had this family."""

    def judge(segments: list[Readable]) -> bool:
        declarers, alive = segments[-1].read_declarers().get(descriptor), segments[-1].read_deployments()
        return any(declarers or ()) and not any(
            deployment.standing(each, alive)[0] for each in declarers or ()
        )

    return _read(judge, False)


class AbsentError(LookupError):
    """The label set has been removed or retired, or has found no room."""


class Reading:
    """One collection of a metric whose own code makes its samples. Meanwhile, its values give totals."""

    def __init__(self) -> None:
        self._families: dict[bytes, dict[bytes, list[SampleRow]]] = {}
        self.lane: str | None = None  # the one to give, of a gauge that keeps them apart
        self.lanes: dict[str, None] = {}  # those that the values asked for have

    def _by_key(self, descriptor: bytes) -> dict[bytes, list[SampleRow]]:
        if descriptor not in self._families:
            by_key = self._families[descriptor] = {}
            for row in sorted(rows(descriptor), key=lambda row: row[2]):
                if row[4]:
                    by_key.setdefault(row[0], []).append(row)
        return self._families[descriptor]

    def label_sets(self, name: str, label_names: Sequence[str]) -> Iterator[Labels]:
        for descriptor in declared():
            definition = storage.read_definition(descriptor)
            if definition and (definition.owner, list(definition.label_names)) == (name, sorted(label_names)):
                for key in self._by_key(descriptor):
                    with suppress(*storage.DAMAGE):
                        yield storage.labels_of(definition, key)

    def total(self, definition: Definition, descriptor: bytes, key: bytes, cell: int) -> float:
        with suppress(*storage.DAMAGE):
            by_lane = folding.totals_of(definition, self._by_key(descriptor)[key])
            if not definition.has_lanes:
                return by_lane[""][cell]
            self.lanes.update(dict.fromkeys(by_lane))
            return by_lane[self.lane or next(iter(by_lane), "")][cell]
        raise AbsentError


current: ContextVar[Reading | None] = ContextVar("forkmeter_reading", default=None)


@contextmanager
def reading() -> Iterator[Reading]:
    """The one in progress, or a new one."""
    token = current.set(now := current.get() or Reading())
    try:
        yield now
    finally:
        current.reset(token)


@contextmanager
def not_reading() -> Iterator[None]:
    token = current.set(None)
    try:
        yield
    finally:
        current.reset(token)
