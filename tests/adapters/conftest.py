from importlib import import_module

import pytest

from forkmeter._auto.libraries import LIBRARIES
from forkmeter._web import inside

FRAMEWORKS = ("connexion", "django", "falcon", "flask", "litestar", "quart", "starlette", "threads")


@pytest.fixture
def automatic(monkeypatch):
    """The web frameworks are metered as under `forkmeter run`, until the test ends."""

    def replace(kind, name, make):
        monkeypatch.setattr(kind, name, make(getattr(kind, name)))

    for library, ours in LIBRARIES.items():
        if ours in FRAMEWORKS:
            hooks = import_module(f"forkmeter._auto.{ours}")
            monkeypatch.setattr(hooks, "replace", replace)
            hooks.meter(import_module(library))
    yield
    inside.hooked.clear()
