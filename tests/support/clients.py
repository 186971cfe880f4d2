"""Meter client libraries for the length of a test, and start the servers that they call."""

import asyncio
import inspect
from collections import Counter
from importlib import import_module
from importlib.util import find_spec

import pytest

from forkmeter._auto.libraries import LIBRARIES
from forkmeter._segment import upgrade
from tests.support.servers import free_port
from tests.support.tools import tool


def meter(monkeypatch: pytest.MonkeyPatch, *integrations):
    """As under `forkmeter run`, until the test ends."""

    def replace(kind, name, make):
        monkeypatch.setattr(kind, name, make(getattr(kind, name)))

    for library, ours in LIBRARIES.items():
        if ours in integrations and find_spec(library.partition(".")[0]):
            hooks = import_module(f"forkmeter._auto.{ours}")
            monkeypatch.setattr(hooks, "replace", replace)
            hooks.meter(import_module(library))


def start_redis(servers, *arguments):
    port = free_port()
    command = [tool("redis-server"), *arguments, "--bind", "127.0.0.1", "--port", port, "--save", ""]
    server = servers.start(*command, cwd=servers.directory, port=port)
    server.wait_for("Ready to accept|Sentinel ID")
    return server


def counts(app):
    """Finished calls, by resource and request code."""
    series = upgrade.read(upgrade.open_each(app.name), False).series
    totals = Counter()
    for each in series:
        if each.calls and each.request_code:
            totals[each.resource, each.request_code] += sum(count for _, count in each.calls)
    return totals


class Flavour:
    """Lets one test drive a plain or an awaited client: `do` gives a call's answer, awaiting it if need be."""

    def __init__(self, library):
        self.library, self._loop = library, asyncio.new_event_loop()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._loop.close()

    def do(self, answer):
        return self._loop.run_until_complete(answer) if inspect.iscoroutine(answer) else answer

    def close(self, client):
        self.do((client.aclose if hasattr(type(client), "aclose") else client.close)())
