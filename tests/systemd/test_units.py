"""What can be shown without systemd as PID 1. `make systemd` shows the rest."""

import socket
import subprocess

import pytest

from tests.support.calls import call
from tests.support.processes import DEADLINE
from tests.support.servers import BIN
from tests.support.tools import ROOT, tool

UNITS = sorted([*(ROOT / "systemd").rglob("*.service"), *(ROOT / "systemd").glob("*.socket")])


def analyze(*arguments):
    result = subprocess.run([tool("systemd-analyze"), *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.name)
def test_systemd_accepts_the_unit(unit, tmp_path):
    for each in UNITS:
        text = each.read_text().replace("/opt/forkmeter/bin", str(BIN)).replace("/opt/shop/bin", str(BIN))
        (tmp_path / each.name).write_text(text)

    assert analyze("verify", "--recursive-errors=no", tmp_path / unit.name) == ""


@pytest.mark.parametrize("unit", ["forkmeter.service", "forkmeter-consumer@.service"])
def test_the_services_are_exposed_at_most_two_and_a_half(unit):
    report = analyze("security", "--offline=true", "--threshold=25", ROOT / "systemd" / unit)

    assert "Overall exposure level" in report


def test_socket_activation_readiness_and_the_watchdog(app, servers):
    call("a")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{app.name}")
        manager.settimeout(DEADLINE)
        activate = [tool("systemd-socket-activate"), f"-ENOTIFY_SOCKET=@{app.name}", "-EWATCHDOG_USEC=300000"]
        # It passes on the sockets that it was itself given.
        handover = 'export LISTEN_PID=$$ LISTEN_FDS=1; exec "$@" 3<&"$0"'
        collector = servers.on_socket(
            lambda fd: [
                "bash",
                "-c",
                handover,
                fd,
                *activate,
                BIN / "forkmeter",
                "collect",
                "--app",
                app.name,
            ]
        )

        assert collector.scrape().total("calls_total") == 1
        assert [manager.recv(100) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        collector.process.terminate()
        assert collector.process.wait(DEADLINE) == 0
