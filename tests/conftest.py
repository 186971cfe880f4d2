import gc
import os
import secrets
import signal
import weakref
from contextlib import suppress

import pytest

import forkmeter.testing
from forkmeter import _log, _native
from forkmeter._prometheus import stored
from forkmeter._rules import slots, worker
from forkmeter._segment import attach, files, private
from forkmeter._serving import roles
from tests.support.calls import held
from tests.support.processes import Children
from tests.support.servers import Servers


def pytest_configure():
    """A shell starts a background job with SIGINT ignored, and the servers that tests interrupt would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """Collections, in tests and in their forks, need not walk through every library that some test imports."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _isolated(monkeypatch):
    """No test sees the developer's settings, or those of the test before."""
    for variable in list(os.environ):
        if variable.startswith(("FORKMETER_", "OTEL_")):
            monkeypatch.delenv(variable)
    monkeypatch.setattr(attach, "_configured", {})
    monkeypatch.setattr(attach, "_left", {})
    monkeypatch.setattr(worker, "declarations", {})
    monkeypatch.setattr(slots, "added", [])
    monkeypatch.setattr(attach, "after_attaching", [])
    monkeypatch.setattr(roles, "_taken", (0, 0))
    monkeypatch.setattr(stored, "declared", weakref.WeakSet())
    monkeypatch.setattr(stored, "made_in_tests", {})
    _log._given.clear()
    yield
    held.clear()
    _native.detach()
    private.withdraw()


@pytest.fixture
def app():
    """A throwaway app on a manual clock."""
    with forkmeter.testing.App() as app:
        yield app


@pytest.fixture
def live_app():
    """A throwaway app on the real clock."""
    with forkmeter.testing.App(real_clock=True) as app:
        yield app


@pytest.fixture
def name(monkeypatch):
    """The name of an app with no segment yet, set as $FORKMETER_APP. Names that extend it are removed too."""
    name = f"test-{secrets.token_hex(8)}"
    monkeypatch.setenv("FORKMETER_APP", name)
    yield name
    for app in files.list_apps():
        if app.startswith(name):
            for path in (files.path_of(app), files.old_path_of(app)):
                with suppress(FileNotFoundError):
                    os.unlink(path)


def _after_the_app(request):
    """Processes must end before their segment is removed, or they would make a new one."""
    for fixture in ("app", "live_app", "name"):
        if fixture in request.fixturenames:
            request.getfixturevalue(fixture)


@pytest.fixture
def children(request):
    _after_the_app(request)
    with Children() as children:
        yield children


@pytest.fixture
def servers(request, tmp_path):
    _after_the_app(request)
    with Servers(tmp_path) as servers:
        yield servers
