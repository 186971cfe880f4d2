"""Meter client libraries for the length of a test, and start the servers that they call."""

import socket
from importlib import import_module

import pytest

from forkmeter._auto.libraries import LIBRARIES
from tests.support.tools import tool


def meter(monkeypatch: pytest.MonkeyPatch, *integrations):
    """As under `forkmeter run`, until the test ends."""

    def replace(kind, name, make):
        monkeypatch.setattr(kind, name, make(getattr(kind, name)))

    for library, ours in LIBRARIES.items():
        if ours in integrations:
            hooks = import_module(f"forkmeter._auto.{ours}")
            monkeypatch.setattr(hooks, "replace", replace)
            hooks.meter(import_module(library))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def start_redis(servers, *arguments):
    port = free_port()
    command = [tool("redis-server"), *arguments, "--bind", "127.0.0.1", "--port", port, "--save", ""]
    server = servers.start(*command, cwd=servers.directory, port=port)
    server.wait_for("Ready to accept|Sentinel ID")
    return server
