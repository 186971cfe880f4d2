"""Whether whoever collects a metric is to see the app's totals, or the metric object's own values.

Registries show totals. Only a test run, and a job that pushes its figures away, see what this process has put
into each object, as they would with plain prometheus_client. Both are known by their code being on the stack, and
not by the environment, which a server that a test starts would inherit.

A test with the fixture `forkmeter_app` sees the same until a second process joins its app, and then totals.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from forkmeter import _native
from forkmeter._segment.settings import TEST_APP_VARIABLE

_RUNNERS = frozenset(("_pytest.config", "_pytest.main", "_pytest.runner", "unittest.case", "unittest.main"))
_PUSHES = frozenset(("push_to_gateway", "pushadd_to_gateway", "write_to_textfile"))


def _callers() -> Iterator[tuple[object, str]]:
    """The module and name of each function that is running in this thread."""
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame.f_globals.get("__name__"), frame.f_code.co_name
        frame = frame.f_back


def _is_called_by_a_runner() -> bool:
    return any(isinstance(module, str) and module in _RUNNERS for module, _ in _callers())


# These two cover a test's other threads and greenlets. unittest lists the results of the runs in progress.
_WAS_IMPORTED_BY_A_RUNNER = _is_called_by_a_runner()


def _is_unittest_running() -> bool:
    return bool(getattr(sys.modules.get("unittest.signals"), "_results", None))


def is_a_test() -> bool:
    """One in a `forkmeter.testing.App` does not count: it has an app of its own, and wants that app's totals."""
    return TEST_APP_VARIABLE not in os.environ and (
        _WAS_IMPORTED_BY_A_RUNNER or _is_unittest_running() or _is_called_by_a_runner()
    )


_fixtures_apps: set[str | None] = set()


@contextmanager
def under_the_fixture(app: str) -> Iterator[None]:
    _fixtures_apps.add(app)
    try:
        _native.refresh()  # takes a lane now, or it might later take that of a process whose gauges the test wants
        yield
    finally:
        _fixtures_apps.discard(app)


def _seat_under_the_fixture() -> tuple[int, bool] | None:
    return _native.seat() if _fixtures_apps and os.environ.get(TEST_APP_VARIABLE) in _fixtures_apps else None


def lane_of_the_test() -> str | None:
    """Under the fixture."""
    return str(seat[0]) if (seat := _seat_under_the_fixture()) else None


def wants_own_values() -> bool:
    _, is_alone = _seat_under_the_fixture() or (0, False)
    return (
        is_alone
        or is_a_test()
        or any(name in _PUSHES and module == "prometheus_client.exposition" for module, name in _callers())
    )
