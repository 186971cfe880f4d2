"""Test your own instrumentation against a throwaway app whose clock you move by hand.

```python
with forkmeter.testing.App() as app:
    with forkmeter.entry("db.query"):
        app.advance(ms=20)
    assert app.figures("db.query").calls == 1
```
"""

import os
import time
import warnings
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from forkmeter import _native, _switch
from forkmeter._errors import NoSegmentError
from forkmeter._prometheus import stored
from forkmeter._rules import slots, worker
from forkmeter._segment import attach, files, upgrade
from forkmeter._segment.settings import TEST_APP_VARIABLE, checked

__all__ = ["App", "Figures"]


@dataclass(frozen=True)
class Figures:
    """Totals of the series that have not been retired. `seconds` is the summed duration of the finished calls."""

    calls: int
    errors: int
    blocked: int
    abandoned: int
    in_flight: int
    received: int
    sent: int
    seconds: float
    response_codes: dict[str, int]


class _Clock:
    """All that there is of an app while forkmeter is switched off."""

    def __init__(self, start_ms: int) -> None:
        self._manual_ns = start_ms * 1_000_000

    @property
    def now_ns(self) -> int:
        return self._manual_ns or time.time_ns()

    def advance(self, nanoseconds: int) -> None:
        if not self._manual_ns:
            raise ValueError("the app has no manual clock to advance")
        self._manual_ns += nanoseconds


class App:
    """Inside `with`, this process and all that it starts record into a segment of their own.

    That holds even if the code under test calls `configure(app=...)`. Leaving removes the segment, and
    takes back the settings, rules and slots that were given inside.

    While forkmeter is switched off there is no segment. Every figure is zero, and reading one gives a warning.

    Args:
        start_ms: Where the manual clock starts, in Unix milliseconds. By default, this minute's start.
        real_clock: Follow the machine's clock instead.
        max_series, max_workers, buckets, retire_after, max_keys: As for `forkmeter.configure`.
    """

    def __init__(
        self,
        *,
        start_ms: int | None = None,
        real_clock: bool = False,
        max_series: int | None = None,
        max_workers: int | None = None,
        buckets: Iterable[float] | None = None,
        retire_after: float | None = None,
        max_keys: int | None = None,
    ) -> None:
        if start_ms is not None and (real_clock or start_ms < 1000):
            raise ValueError(
                f"start_ms must be a Unix time in milliseconds, on the manual clock; not {start_ms}"
            )
        self.name = f"test-{os.urandom(8).hex()}"
        self._start_ms = 0 if real_clock else start_ms or int(time.time()) // 60 * 60_000
        self._clock = None if _switch.ENABLED else _Clock(self._start_ms)
        self._given = checked(
            {
                "max_series": max_series,
                "max_workers": max_workers,
                "buckets": buckets,
                "retire_after": retire_after,
                "max_keys": max_keys,
            }
        )

    def __enter__(self) -> "App":
        if _switch.ENABLED:
            shape = attach.current_settings()._replace(**self._given).shape
            files.create(self.name, shape, self._start_ms * 1_000_000)
            if retire_after := self._given.get("retire_after"):
                files.map_for_control(self.name).retire_after = retire_after
        self._creator = os.getpid()
        self._outer_app = os.environ.get(TEST_APP_VARIABLE)
        self._outer_settings = dict(attach._configured)
        self._outer_rules, self._outer_slots = dict(worker.declarations), list(slots.added)
        self._restore_own_metrics = stored.set_aside()
        os.environ[TEST_APP_VARIABLE] = self.name
        attach._configured["app"] = self.name  # for a test that empties the environment
        _native.detach()
        return self

    def __exit__(self, *error: object) -> None:
        if os.getpid() != self._creator:
            return
        if self._outer_app is None:
            os.environ.pop(TEST_APP_VARIABLE, None)
        else:
            os.environ[TEST_APP_VARIABLE] = self._outer_app
        attach._configured = self._outer_settings
        worker.declarations, slots.added = self._outer_rules, self._outer_slots
        self._restore_own_metrics()
        _native.detach()
        if _switch.ENABLED:
            with suppress(NoSegmentError):
                files.remove(self.name)

    @property
    def now_ms(self) -> float:
        """The app's clock, in Unix milliseconds."""
        return (self._clock or files.map_for_reading(self.name)).now_ns / 1_000_000

    def advance(self, *, ms: float = 0, seconds: float = 0) -> None:
        """Move the manual clock forward, for every process of the app."""
        if ms < 0 or seconds < 0:
            raise ValueError("the clock only moves forward")
        (self._clock or files.map_for_control(self.name)).advance(round(ms * 1e6) + round(seconds * 1e9))

    def _read(self, windows: bool) -> tuple[list[_native.Series], list[_native.Node]]:
        if not _switch.ENABLED:
            message = (
                f"forkmeter is switched off, because {_switch.WHY_OFF}, so this app has recorded nothing"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=3)
            return [], []
        reading = upgrade.read(upgrade.open_each(self.name), windows)
        return reading.series, reading.nodes

    def figures(
        self,
        resource: str | None = None,
        *,
        origin: str | None = None,
        request_code: int | str | None = None,
        context: str | None = None,
        inbound: bool | None = None,
    ) -> Figures:
        """The totals of the calls that match every argument given, from all processes."""
        code = (
            None
            if request_code is None
            else format(request_code, "d" if isinstance(request_code, int) else "")
        )
        wanted = {
            "resource": resource,
            "origin": origin,
            "request_code": code,
            "context": context,
            "inbound": inbound,
        }
        every, _ = self._read(False)
        rows = [
            series
            for series in every
            if all(value is None or getattr(series, name) == value for name, value in wanted.items())
        ]
        codes = sum((Counter(dict(series.calls)) for series in rows), Counter[str]())
        return Figures(
            calls=codes.total(),
            errors=sum(series.errors for series in rows),
            blocked=sum(count for series in rows for _, count in series.blocked),
            abandoned=sum(series.abandoned for series in rows),
            in_flight=sum(series.in_flight for series in rows),
            received=sum(series.received for series in rows),
            sent=sum(series.sent for series in rows),
            seconds=sum(series.ticks for series in rows) * _native.TICK_NS / 1e9,
            response_codes={code: count for code, count in codes.items() if code},
        )

    def parents(self, context: str | None = None) -> dict[str, str | None]:
        """Each resource's parent, or `None` at the top, in the named context or the default one."""
        _, nodes = self._read(True)
        return {
            node.resource: node.parent
            for node in nodes
            if node.context == (context or _native.DEFAULT_CONTEXT)
        }
