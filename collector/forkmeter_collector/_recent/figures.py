"""What some calls came to."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from forkmeter_collector import _durations
from forkmeter_collector._durations import Durations, Percentiles


class Place(NamedTuple):
    resource: str
    inbound: bool


class Caller(NamedTuple):
    """A series, but for its context."""

    place: Place
    origin: str
    request_code: str


class Figures(NamedTuple):
    calls: int = 0  # that finished
    errors: int = 0
    abandoned: int = 0
    blocked: int = 0
    seconds: float = 0
    durations: Durations = b""
    codes: tuple[tuple[str, int], ...] = ()

    @property
    def mean_seconds(self) -> float | None:
        return self.seconds / self.calls if self.calls else None

    @property
    def percentiles(self) -> Percentiles:
        return _durations.percentiles(_durations.unpack(self.durations))


def added(parts: Sequence[Figures], *, with_codes: bool = False) -> Figures:
    if len(parts) < 2:
        return parts[0] if parts else Figures()
    calls, errors, abandoned, blocked, seconds, durations, by_code = zip(*parts, strict=True)
    codes = Counter[str]()
    for each in by_code if with_codes else ():
        for code, count in each:
            codes[code] += count
    return Figures(
        sum(calls),
        sum(errors),
        sum(abandoned),
        sum(blocked),
        sum(seconds),
        _durations.add(durations),
        (*codes.items(),),
    )
