"""`forkmeter top`, as one frame and live in a real terminal."""

import re
import subprocess

import pytest

import forkmeter
from forkmeter._segment import files
from forkmeter_collector._activity import Activity, activity_by
from forkmeter_collector._reader import take_snapshot
from forkmeter_exporter._top.views import VIEWS
from tests.support.calls import admitted, call, hold
from tests.support.processes import eventually
from tests.support.servers import BIN, cli
from tests.support.tools import tool


def test_rates_and_percentiles_cover_only_the_time_between_two_snapshots(app):
    forkmeter.load_rules("authority", [{"resource": "a", "limitApp": "bad", "strategy": 1}])
    with forkmeter.entry("a"):
        app.advance(seconds=9)
    before = take_snapshot(app.name)
    hold("a")
    for number in range(100):
        with forkmeter.entry("a", origin=str(number % 3)) as entry:
            app.advance(ms=20)
            entry.add_traffic(received=1, sent=10)
            if number < 4:
                entry.fail()
    admitted("a", 6, origin="bad")

    figures = activity_by(before, take_snapshot(app.name), "resource")

    assert figures == {("a",): Activity(50, 2, 3, *[pytest.approx(20, rel=0.022)] * 3, 50, 500, 1, 2, 101)}


def test_percentiles_are_shown_far_beyond_the_classic_bounds(app):
    before = take_snapshot(app.name)
    call("a", 50)
    for seconds in [0.0003] * 48 + [100] * 2:
        with forkmeter.entry("a"):
            app.advance(seconds=seconds)
    view, after = VIEWS["resources"], take_snapshot(app.name)

    assert view.cells(view.rows(before, after))[0][4:7] == ["<1us", "297us", "101s"]


def test_piped_it_prints_one_sorted_frame_of_plain_text(app):
    call("few", 2)
    call("many\x1b[2J", 1500)

    def names(*arguments):
        lines = cli("top", "--app", app.name, "--interval=0.1", *arguments).stdout.splitlines()
        return [(line.split()[0], line.split()[-1]) for line in lines[2:]]

    assert names("--sort=calls") == [(r"many\x1b[2J", "1.5k"), ("few", "2")]
    with forkmeter.entry("slow"):
        top = cli("top", "--app", app.name, "--interval=0.1", "--view=workers").stdout
        assert re.search(r"1 in flight \(oldest 0ms\).*\nslow +- +- +0ms", top, re.S)
    assert names("--sort=resource")[0] == ("few", "2")
    assert "must be one of resource, rate" in cli("top", "--app", app.name, "--sort=x").stderr


def test_in_a_terminal_each_view_is_one_key_away(name, servers, tmp_path):
    with forkmeter.context("web", origin="mobile"), forkmeter.entry("/orders", request_code="POST"):
        call("db\x1b[2J漢字" + "x" * 200, 5)
        hold("stuck")
    tmux = [tool("tmux"), "-u", "-S", tmp_path / "tmux", "-f", "/dev/null"]
    servers.start(*tmux, "-D")
    eventually((tmp_path / "tmux").exists)

    def run(*arguments):
        return subprocess.run([*tmux, *arguments], capture_output=True, text=True, check=True).stdout

    def shows(pattern, *keys):
        run("send-keys", *keys)
        eventually(lambda: re.sub(f"(?s).*?{pattern}.*", "seen", run("capture-pane", "-p")), "seen")

    top = f"LC_ALL=C.UTF-8 {BIN}/forkmeter top --interval=0.1; echo ended with $?; cat"
    run("new-session", "-d", "-x100", "-y20", top)
    shows(r"1 workers, 1 in flight.*p99.*/orders.*db\\x1b\[2J漢字x+~.*stuck")
    shows(r"db\\x1b.*/orders.*stuck", "<", "<")
    shows(r"\nweb .*\n  /orders .*\n    db", "t")
    shows(r"\nmobile +/orders", "o")
    shows(r"\nPOST +/orders", "c")
    shows(r"\nstuck +mobile +- +[\d.]+m?s", "w")
    run("resize-window", "-x10", "-y2")
    run("resize-window", "-x100", "-y20")
    files.remove(name)
    shows("has recorded nothing yet", "r")
    call("afresh")
    shows("afresh")
    shows("ended with 0", "q")
