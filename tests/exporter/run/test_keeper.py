"""The collector that `forkmeter run --listen` keeps beside a plain program."""

import os
import pty
import re
import select
import signal
import socket
import sys
import textwrap
from contextlib import suppress

import psutil
import pytest

from tests.support.processes import DEADLINE, eventually
from tests.support.servers import BIN, cli
from tests.support.tools import need_root, tool

PRELUDE = "import os, signal, sys, time, forkmeter\nforkmeter.entry('job').exit()\n"
WAIT = "print('running', flush=True); time.sleep(600)"


def program(code):
    return [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]


def beside(name):
    """The keeper and then its collector, which are forks of `forkmeter run`."""
    found = []
    for process in psutil.process_iter(["cmdline"]):
        if {"run", f"--app={name}"} <= set(process.info["cmdline"] or ()):
            found.append(process)
    with suppress(psutil.NoSuchProcess):
        return sorted(found, key=lambda process: process.parent() in found)
    return found


@pytest.fixture
def start(name, servers):
    def start(code=WAIT, port=0, **options):
        app = servers.run(f"--app={name}", *program(code), listen=f"127.0.0.1:{port}", **options)
        eventually(lambda: "running" in app.log)
        return app

    yield start
    servers.close()
    eventually(lambda: beside(name), [])


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_it_serves_the_app_and_ends_with_it(name, start, ending):
    app = start()
    assert (app.collector.scrape().by("application"), len(beside(name))) == ({name: 1}, 2)
    app.process.send_signal(ending)

    eventually(lambda: beside(name), [])  # while the app is still a zombie
    assert (app.process.wait(), app.collector.is_listening()) == (-ending, False)
    assert re.fullmatch(rf"forkmeter: serving {name} on \S+\nrunning\n", app.log)


@pytest.mark.long
def test_a_killed_apps_lingering_workers_do_not_keep_the_port_from_its_next_start(start):
    first = start(f"os.fork()\n{WAIT}")
    first.process.kill()
    second = start(port=first.collector.port)

    assert second.collector.scrape().total("calls_total") == 2


@pytest.mark.long
def test_it_follows_an_app_that_makes_itself_a_daemon(name, start, servers):
    app = start(f"""
        print("running", flush=True)
        if os.fork(): os._exit(0)
        os.setsid()
        if os.fork(): os._exit(0)
        if os.fork():
            time.sleep(2.5)  # longer than the keeper waits for an heir
            print("daemon", os.getpid(), os.getpgrp())
        {WAIT}
    """)
    daemon, group = map(int, eventually(lambda: re.search(r"daemon (\d+) (\d+)\n", app.log)).groups())
    servers.callback(os.killpg, group, signal.SIGKILL)
    assert app.collector.scrape().total("calls_total") == 1
    os.kill(daemon, signal.SIGKILL)

    eventually(lambda: beside(name), [])  # though its worker lingers


def test_the_app_has_no_child_and_its_files_close_when_it_closes_them(start):
    reading, writing = os.pipe()
    app = start(f"os.close({writing}); {WAIT}", pass_fds=[writing])
    os.close(writing)

    with open(reading) as pipe:
        assert (select.select([pipe], [], [], 0)[0], app.workers()) == ([pipe], [])


def test_it_outlasts_the_apps_signals_and_a_killed_collector_is_replaced(name, start):
    app = start()
    before = beside(name)
    for process in before:
        for each in ("HUP", "INT", "QUIT", "USR1", "USR2", "TTIN", "TTOU", "WINCH"):
            process.send_signal(getattr(signal, f"SIG{each}"))
    assert (app.collector.scrape().total("calls_total"), beside(name)) == (1, before)

    before[1].kill()
    app.wait_for("forkmeter: the collector was killed by signal 9; starting another")
    assert app.collector.scrape().total("calls_total") == 1


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_the_collector_ends_with_its_keeper_and_the_app_goes_on(name, start, ending):
    app = start()
    beside(name)[0].send_signal(ending)

    eventually(lambda: beside(name), [])
    assert app.process.poll() is None


def test_the_terminal_is_the_apps_alone(name):
    code = """
        signal.signal(signal.SIGINT, lambda *_: os.write(1, b"interrupted\\n"))
        print("foreground", os.tcgetpgrp(0) == os.getpid())
        print("got", input())
    """
    command = ["forkmeter", "run", f"--app={name}", "--listen=127.0.0.1:0", "--", *program(code)]
    pid, terminal = pty.fork()
    if not pid:
        os.execv(BIN / "forkmeter", command)
    shown = bytearray()

    def shows(text):
        while text not in shown:
            assert select.select([terminal], [], [], DEADLINE)[0], shown
            shown.extend(os.read(terminal, 1000))

    try:
        shows(b"foreground True")
        before = beside(name)
        os.write(terminal, b"\x03")
        shows(b"interrupted")
        assert ([process.terminal() for process in before], beside(name)) == ([None, None], before)
        os.write(terminal, b"hello\n")
        shows(b"got hello")
    finally:
        os.close(terminal)
        os.waitpid(pid, 0)
    eventually(lambda: beside(name), [])


def test_as_pid_1_the_app_is_pid_1_and_sees_no_collector_end(name, start):
    need_root()
    code = f"""
        signal.signal(signal.SIGCHLD, lambda *_: print("a child ended", flush=True))
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(9))
        print("pid", os.getpid()); {WAIT}
    """
    app = start(code, prefix=[tool("unshare"), "--pid", "--fork", "--mount-proc"])
    [init] = app.workers()
    [keeper] = init.children()
    keeper.children()[0].kill()
    app.wait_for("starting another")
    assert app.collector.scrape().total("calls_total") == 1
    init.terminate()

    assert (app.process.wait(DEADLINE), "pid 1\n" in app.log, "a child ended" in app.log) == (9, True, False)


@pytest.mark.long
def test_it_takes_the_variables_of_collect_and_none_of_the_apps_modules(name, start, tmp_path):
    (tmp_path / "waitress.py").write_text("raise SystemExit('not this one')")
    app = start(env={"FORKMETER_READ_TOKEN": "secret"}, cwd=tmp_path)

    assert app.collector.request("/metrics").status == 401
    assert name in app.collector.get("/metrics", Authorization="Bearer secret")


def test_a_collector_that_cannot_start_stops_the_command_from_running(name):
    env = os.environ | {"FORKMETER_RULES": "/no/such/rules.json"}
    result = cli("run", f"--app={name}", "--listen=127.0.0.1:0", "--", "echo", "ran", env=env)

    cause, outcome = result.stderr.splitlines()
    assert (result.returncode, result.stdout, "/no/such/rules.json" in cause) == (1, "", True)
    assert outcome == "forkmeter: the collector did not start, so the command was not run"


@pytest.mark.long
def test_a_taken_port_stops_the_command_from_running(name):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = cli("run", "--listen", address, "--", "echo", "ran")

    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith(f"forkmeter: cannot listen on {address}: Address already in use")


def test_a_missing_command_leaves_no_collector(name):
    assert cli("run", f"--app={name}", "--listen=127.0.0.1:0", "--", "no-such-command").returncode == 127
    eventually(lambda: beside(name), [])


@pytest.mark.long
def test_closed_standard_streams_stay_closed_and_harm_nothing(name, tmp_path):
    script = "for fd in 0 1 2; do test -e /proc/$$/fd/$fd && exit 1; done; exit 6"
    closing = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"]

    assert (
        cli(
            "run", f"--app={name}", "--listen=127.0.0.1:0", "--", "sh", "-c", script, prefix=closing
        ).returncode
        == 6
    )
    eventually(lambda: beside(name), [])
