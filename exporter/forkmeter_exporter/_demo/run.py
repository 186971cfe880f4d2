"""Start the demo's processes, show the tree, and leave nothing behind."""

import math
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from forkmeter_collector import _host
from forkmeter_collector._apps import Apps
from forkmeter_collector._breakdown import breakdown
from forkmeter_collector._endpoints import percentiles_of
from forkmeter_collector._errors import NoSegmentError
from forkmeter_collector._nodes import call_tree
from forkmeter_collector._reader import Reader, take_snapshot
from forkmeter_exporter._address import address_of
from forkmeter_exporter._demo import keeper, load
from forkmeter_exporter._history.service import ConsumerSettings, Pipeline
from forkmeter_exporter._history.target import Target
from forkmeter_exporter._http.access import Access
from forkmeter_exporter._http.server import Server
from forkmeter_exporter._http.web import Web
from forkmeter_exporter._reports.breakdown import breakdown_text
from forkmeter_exporter._reports.workers import workers_json, workers_table
from forkmeter_exporter._sentinel.text import tree_lines

_START_SECONDS = 30
_SLOW = ("/cart", "/delivery", "/login")
_PATTERNS = """
[[pattern]]
origin = "storefront"
team = "web"
price_per_call = 0.0001

[[pattern]]
origin = "mobile"
team = "apps"
price_per_call = 0.0002
"""


def run(app: str, listener: socket.socket, seconds: float | None) -> None:
    _refuse_a_real_app(app)
    signal.signal(signal.SIGHUP, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        stack.callback(keeper.remove_segment, app)
        door = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        port = address_of(door).port
        directory = Path(
            stack.enter_context(TemporaryDirectory(prefix="forkmeter-", ignore_cleanup_errors=True))
        )
        log, history = directory / "gunicorn.log", directory / "history.db"
        shop = stack.enter_context(_start_keeper(app, door, log))
        stack.callback(_ignore_interrupts)
        _collect(app, listener, history)

        collector = f"http://{address_of(listener)}"
        banner = (
            f"A shop with {keeper.WORKERS} gunicorn workers, and {len(load.CALLERS)} callers. Ctrl-C stops it.\n"
            "Its first minute has a report that hangs, a greedy customer, a bad deploy and a slow carrier.\n"
            "Find each on the web page.\n"
            f"  web page   {collector}/\n"
            f"  metrics    {collector}/metrics\n"
            f"  call tree  {collector}/tree?type=root\n"
            f"  breakdown  {collector}/breakdown\n"
            f"  shop       http://127.0.0.1:{port}/products\n"
            f"  terminal   {sys.argv[0]} top --app {app}\n"
            f"  history    {sys.argv[0]} history query --history {history} --since 5m --by team\n"
        )
        _wait_for_calls(app, shop, log)
        _show(app, banner, math.inf if seconds is None else seconds)


def _collect(app: str, listener: socket.socket, history: Path) -> None:
    (rates := history.with_name("rates.toml")).write_text(_PATTERNS)
    apps, pipeline = Apps([app]), Pipeline(Target(str(history), create=True))
    pipeline.consume(ConsumerSettings(str(rates), retention=86_400, retries=3))
    pipeline.record(apps, publish_every=2, spool_limit=2**24)
    web = Web(apps, Access(), pipeline)
    for job in Server(web, [listener]).run, web.recorder.run:
        threading.Thread(target=job, daemon=True).start()


def _refuse_a_real_app(app: str) -> None:
    with suppress(NoSegmentError):
        if _host.is_in_use(app) or app != "demo":
            raise click.ClickException(
                f"app {app!r} already has figures; give the demo another name with --app"
            )
    keeper.remove_segment(app)


def _ignore_interrupts() -> None:
    """A second Ctrl-C must not cut the clean-up short."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)


def _start_keeper(app: str, door: socket.socket, log: Path) -> subprocess.Popen[bytes]:
    """Leaving its `with` closes the pipe and waits. It has its own process group, to outlive a kill of ours."""
    with log.open("wb") as output:
        return subprocess.Popen(
            [sys.executable, "-m", keeper.__name__, app, str(door.fileno()), log.parent],
            pass_fds=[door.fileno()],
            stdin=subprocess.PIPE,
            stderr=output,
            start_new_session=True,
        )


def _wait_for_calls(app: str, shop: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while app not in _host.list_apps():
        if shop.poll() is not None or time.monotonic() > deadline:
            click.echo(log.read_bytes(), err=True)
            raise click.ClickException("the shop did not start recording; see its messages above")
        time.sleep(0.05)


def _show(app: str, banner: str, seconds: float) -> None:
    deadline, live = time.monotonic() + seconds, sys.stdout.isatty()
    click.echo(banner)
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(left, 1 if live else 2))
        with suppress(NoSegmentError):
            rows, snapshot = Reader(app).breakdown(), take_snapshot(app, windows=True)
            slow = [root for root in breakdown(rows) if root.resource in _SLOW]
            parts = (
                tree_lines(call_tree(snapshot)),
                workers_table(workers_json(snapshot)),
                breakdown_text(slow, percentiles_of(rows, snapshot)),
            )
            click.clear()
            click.echo("\n".join((banner, *parts) if live else parts))
