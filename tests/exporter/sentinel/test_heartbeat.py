"""A dashboard is never told an address at which it would find itself."""

import socket

import pytest

from forkmeter_exporter._address import Address, address_of
from forkmeter_exporter._sentinel import heartbeat


@pytest.fixture
def port(monkeypatch):
    """Stands for 8719."""
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = address_of(taken).port
        monkeypatch.setattr(heartbeat, "_SENTINELS_PORTS", [port, port, 0])
        yield port


@pytest.mark.parametrize(("dashboard", "own"), [("localhost", "0.0.0.0"), ("dashboard", "127.0.0.1")])
def test_another_port_on_loopback_stands_in_for_the_dashboards_own(port, dashboard, own):
    with heartbeat.side_door(Address(dashboard, 8080), Address(own, port)) as door:
        assert (address_of(door).host, address_of(door).port == port) == ("127.0.0.1", False)


def test_no_port_is_opened_for_an_address_that_cannot_be_mistaken(port):
    assert heartbeat.side_door(Address("dashboard", 8080), Address("0.0.0.0", port)) is None
    assert heartbeat.side_door(Address("localhost", 8080), Address("127.0.0.1", port - 1)) is None


def test_loopback_is_not_advertised_to_another_host(monkeypatch):
    monkeypatch.setattr(heartbeat, "_is_loopback", lambda host: host == "127.0.0.1")
    with socket.create_server(("127.0.0.2", 0)) as dashboard:
        trouble = heartbeat._beat(address_of(dashboard), "shop", Address("127.0.0.1", 9000))
        with dashboard.accept()[0] as connection:
            assert (connection.recv(100), "give --listen" in trouble) == (b"", True)
