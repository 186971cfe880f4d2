import json
import os
import re
import signal
import socket
from contextlib import suppress

import psutil
import pytest

from forkmeter._segment import files
from tests.support.calls import call
from tests.support.metrics import scrape
from tests.support.processes import eventually
from tests.support.servers import BIN, cli


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("frobnicate", "No such command 'frobnicate'"),
        ("collect --listen nowhere", "is not HOST:PORT"),
        ("collect --listen 127.0.0.1:99999", "is not HOST:PORT"),
        ("collect --listen 127.0.0.1:{taken}", "Address already in use"),
        ("demo --listen 127.0.0.1:{taken}", "Address already in use"),
        ("collect --app a/b", "app must be 1 to 64 letters"),
        ("demo --seconds soon", "'soon' is not a valid"),
        ("tree", "has recorded nothing yet"),
        ("reset", "has recorded nothing yet"),
        ("config unset", "Choose from: detailed_traffic_size"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(name, arguments, cause):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli(*arguments.format(taken=taken.getsockname()[1]).split())

    [line] = result.stderr.splitlines()
    assert (result.returncode > 0, result.stdout, line.startswith("forkmeter: ")) == (True, "", True)
    assert cause in line


def test_tree_needs_no_collector(app):
    call("db.query", times=3)

    assert "\n--db.query(t:0 pq:3.0 " in cli("tree", "--app", app.name).stdout


def test_a_wrong_app_or_entrance_is_met_with_the_right_ones(name):
    call("a")

    assert "; apps that have are " in cli("tree", "--app", f"{name}x").stderr
    assert "no entrance 'web'; there is sentinel_default_context" in cli("tree", "--id", "web").stderr


def test_after_a_reset_the_very_next_call_counts_from_zero(name, children):
    worker = children.fork()
    worker.run(call, "a", 5)
    assert cli("reset").stdout == f"reset {name}\n"
    worker.run(call, "a", 2)

    assert scrape(name).total("calls_total") == 2


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_the_collector_stops_cleanly(app, servers, ending):
    collector = servers.collector("--app", app.name)
    collector.get("/healthz")
    collector.process.send_signal(ending)

    assert (collector.process.wait(30), len(collector.log.splitlines())) == (0, 1)


@pytest.mark.parametrize("seconds", [None, 2])
def test_the_demo_shows_a_live_tree_and_leaves_nothing_behind(name, servers, seconds):
    limit = [f"--seconds={seconds}"] if seconds else []
    demo = servers.start(BIN / "forkmeter", "demo", "--app", name, "--listen=127.0.0.1:0", *limit)
    demo.port = int(demo.wait_for(r"metrics +http://127.0.0.1:(\d+)")[1])
    processes = psutil.Process(demo.process.pid).children(recursive=True)
    if not seconds:
        demo.wait_for("---payments.charge")
        demo.wait_for(r"/cart: .*\n.*\n  sqlite shop.db .* N\+1\?")
        demo.wait_for(r"/delivery: .*\n.*\n  \S.*127.0.0.1.* (9\d|100)% ")
        demo.wait_for(r"/login: .*\n.*\n  \(own time\) .* 100% ")
        demo.wait_for(r"\ds +db.lock +accounting")
        eventually(lambda: demo.scrape().total("rule_refusals_total", rule="/products from crawler"))
        eventually(lambda: "apps" in demo.get("/history?since=5m&by=team"))
        assert json.loads(demo.get("/clusterNodeById?id=/checkout"))["oneMinutePass"] > 0
        demo.process.send_signal(signal.SIGINT)

    assert demo.process.wait(60) == 0, demo.log
    assert re.search(r"EntranceNode: web\(.* 1mp:[1-9]", demo.log)
    assert (len(processes) > 4, psutil.wait_procs(processes, 30)[1]) == (True, [])
    assert name not in files.list_apps()


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize("kill", [os.kill, os.killpg], ids=["process", "group"])
def test_a_killed_demo_leaves_nothing_behind(name, servers, tmp_path, kill):
    (temporary := tmp_path / "temporary").mkdir()
    demo = servers.start(
        BIN / "forkmeter", "demo", "--app", name, "--listen=127.0.0.1:0", env={"TMPDIR": str(temporary)}
    )
    demo.wait_for(r"\ds +db.lock +accounting")  # a worker is stuck, and so is its caller
    family = psutil.Process(demo.process.pid).children
    eventually(lambda: len(family(recursive=True)), 11)  # the keeper, a master, 4 workers and 5 callers
    processes = family(recursive=True)

    kill(demo.process.pid, signal.SIGKILL)

    try:
        eventually(lambda: list(filter(is_running, processes)), [], seconds=15)
    finally:
        for process in filter(is_running, processes):
            process.kill()
    assert (name in files.list_apps(), list(temporary.iterdir())) == (False, [])


def test_the_demo_leaves_a_real_apps_figures_alone(app):
    call("a")

    assert "already has figures" in cli("demo", "--app", app.name, "--listen=127.0.0.1:0").stderr
    assert app.figures().calls == 1
