"""The pytest plugin, which has the fixture `forkmeter_app`.

pytest loads this for every suite in the environment. It is a package of its own so that forkmeter is imported only when
a test asks for it, and so after the suite has set its variables, started its coverage and let gevent patch.
"""

import inspect
from collections.abc import Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING, NoReturn

import pytest

if TYPE_CHECKING:
    from forkmeter.testing import App

__all__: list[str] = []


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "forkmeter_app(**options): make the fixture's app with these options of forkmeter.testing.App",
    )


@pytest.fixture
def forkmeter_app(request: pytest.FixtureRequest) -> Iterator["App"]:
    """A fresh `forkmeter.testing.App` for this test, on a clock that `advance()` moves.

    While forkmeter is switched off, a test that takes this argument is skipped. One that only has it through
    another fixture runs, and is skipped if it reads a figure.
    """
    from forkmeter import _switch
    from forkmeter._prometheus import asking
    from forkmeter.testing import App

    options: dict[str, object] = {}
    for marker in request.node.iter_markers("forkmeter_app"):  # the nearest first
        if marker.args:
            raise TypeError(f"the forkmeter_app marker takes only keywords, not {marker.args[0]!r:.80}")
        options = {**marker.kwargs, **options}
    app = App(**options)  # type: ignore[arg-type]
    if not _switch.ENABLED:
        _mind_that_it_is_off(app, request, f"forkmeter is switched off, because {_switch.WHY_OFF}")
    with app, asking.under_the_fixture(app.name) if _switch.ENABLED else nullcontext():
        yield app


def _mind_that_it_is_off(app: "App", request: pytest.FixtureRequest, reason: str) -> None:
    """No count can be checked, and no refusal. But a suite that uses the fixture everywhere must still run."""

    def skip(*args: object, **kwargs: object) -> NoReturn:
        __tracebackhide__ = True
        pytest.skip(reason)

    test = getattr(request, "function", None)  # a doctest has none
    if test and "forkmeter_app" in inspect.signature(test).parameters:
        skip()
    app._read = skip  # type: ignore[method-assign]
    request.node.add_report_section(
        "setup", "forkmeter", f"{reason}: nothing is recorded, and no call is refused"
    )
