from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from forkmeter_exporter._history.target import Target
from tests.fleet import servers
from tests.support.tools import unavailable


@pytest.fixture(scope="session")
def fleet():
    if not servers.is_installed():
        unavailable("the fleet's servers are not installed; tests/fleet/install fetches them")
    with servers.running_fleet() as fleet:
        yield fleet


@pytest.fixture(params=["embedded", pytest.param("fleet", marks=pytest.mark.fleet)])
def target(request, tmp_path):
    """What to give to --history."""
    if request.param == "embedded":
        return str(tmp_path / "history.db")
    return str(request.getfixturevalue("fleet").new_target(tmp_path / "fleet.toml"))


@pytest.fixture
def file(tmp_path):
    return str(tmp_path / "history.db")


def _parts(text):
    with ExitStack() as stack:
        target = Target(text, create=True)

        def another(part):
            return stack.enter_context(closing(getattr(target, part)()))

        yield SimpleNamespace(
            queue=another("queue"), log=another("source_log"), index=another("index"), another=another
        )


@pytest.fixture
def parts(target):
    yield from _parts(target)


@pytest.fixture
def embedded(file):
    yield from _parts(file)
