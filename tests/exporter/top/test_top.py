"""`forkmeter top`, as one frame and live in a real terminal."""

import json
import re
import socket
import subprocess
import time

import pytest

import forkmeter
import forkmeter.wsgi
from forkmeter._segment import files
from forkmeter_collector._activity import Activity, activity_by
from forkmeter_collector._reader import take_snapshot
from forkmeter_exporter._top.head import app_row, head_lines
from forkmeter_exporter._top.views import VIEWS, rows_of
from forkmeter_exporter._top.window import Watch, Window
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
    for _ in range(8):
        forkmeter.entry("a")

    figures = activity_by(before, take_snapshot(app.name), "resource")

    assert figures == {("a",): Activity(50, 2, 4, 3, *[pytest.approx(20, rel=0.022)] * 3, 50, 500, 1, 2, 101)}


def test_percentiles_are_shown_far_beyond_the_classic_bounds(app):
    before = take_snapshot(app.name)
    call("a", 50)
    for seconds in [0.0003] * 48 + [100] * 2:
        with forkmeter.entry("a"):
            app.advance(seconds=seconds)
    view, after = VIEWS["resources"], take_snapshot(app.name)

    assert view.cells(view.rows(Window(before, after)))[0][5:8] == ["<1us", "297us", "101s"]


def cart(app, times, ms=2):
    for _ in range(times):
        with forkmeter.entry("/cart", inbound=True):
            with forkmeter.entry("load"):
                for _ in range(10):
                    with forkmeter.entry("db"):
                        app.advance(ms=ms)
            app.advance(ms=5)


def test_the_breakdown_covers_the_window_and_has_endpoints_whose_requests_never_finish(app):
    cart(app, 3, ms=100)
    watch = Watch(app.name)
    watch.read()
    cart(app, 20)
    forkmeter.entry("/killed", inbound=True)
    app.advance(ms=500)
    view, window = VIEWS["breakdown"], watch.read()

    none = ["-"] * 4
    assert view.cells(view.rows(window)) == [
        ["/cart", "100%", "25ms", "-", "20", "0", "0", "24.6ms", "24.6ms", "24.6ms", "-"],
        ["  load", "80%", "20ms", "1", "20", "0", *none, "-"],
        ["    db", "80%", "20ms", "10", "200", "0", *none, "N+1? 10 calls for each one above"],
        ["  (own time)", "20%", "5ms", "-", "-", "-", *none, "-"],
        ["/killed", "-", "-", "-", "0", "0", "1", *none],
    ]
    assert [row["resource"] for row in rows_of(view, window, None, "/killed")] == ["/killed"]

    for _ in range(10):
        cart(app, 1, ms=100)
        window = watch.read()
    assert view.rows(window)[0]["ms_per_request"] == pytest.approx(1005)


def test_the_head_has_the_state_and_the_saturation_that_is_known(app, servers):
    call("script")
    watch = Watch(app.name)
    assert head_lines(watch.read()) == (f"{app.name}: fine, 1 workers, 0 in flight", "figures over 0.0 s")

    door = servers.enter_context(socket.create_server(("127.0.0.1", 0)))
    servers.enter_context(socket.create_connection(door.getsockname()))

    def site(environ, start_response):
        start_response("200 OK", [])
        app.advance(ms=750)
        return [b""]

    stamp = {"REQUEST_METHOD": "GET", "PATH_INFO": "/", "HTTP_X_REQUEST_START": f"t={time.time() - 30:.3f}"}
    forkmeter.wsgi.Middleware(site)(stamp, lambda *_: None)
    for _ in range(3):
        forkmeter.entry("/killed", inbound=True)
    app.advance(ms=250)
    window = watch.read()

    state, saturation = head_lines(window)
    assert state == f"{app.name}: FAILING, SATURATED, 1 workers, 0 in flight"
    assert re.fullmatch(r"busy 75%, queue p95 (29|30|31)\S*s, backlog 1; figures over 1.0 s", saturation)
    assert (app_row(window)["calls_per_second"], app_row(window)["abandoned_per_second"]) == (1, 3)


def test_json_has_the_app_as_a_row_and_an_endpoint_must_be_known(app):
    cart(app, 1)
    hold("/hangs", inbound=True)
    app.advance(seconds=20)

    def top(*arguments):
        return cli("top", "--app", app.name, "--interval=0.1", *arguments)

    [row] = json.loads(top("--json", "--view=app").stdout)
    assert (row["state"], row["oldest_seconds"], row["listen_backlog"]) == ("stuck", 20, None)
    assert top("--endpoint=/cart").stdout.splitlines()[1].split()[:3] == ["resource", "share", "time/req"]
    assert "has had no request of '/crat'" in top("--endpoint=/crat").stderr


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
    run("resize-window", "-x80", "-y20")
    shows(r"\[a\]pp <>sort \[q\]uit\nresource +rate err/s abn/s blk/s +p50 +p95 +p99 +now oldest", "r")
    with forkmeter.entry("/cart", inbound=True):
        call("db", 12)
    shows(r"share time/req calls/req .* p99 note\n/cart +100%.*\n  db [^\n]* 12 [^\n]* N\+1\? 12", "b")
    shows(r"\nbusy \d+%.*backlog.*\nfine +\d+%", "a")
    run("resize-window", "-x10", "-y2")
    run("resize-window", "-x100", "-y20")
    files.remove(name)
    shows("has recorded nothing yet", "r")
    call("afresh")
    shows("afresh")
    shows("ended with 0", "q")
