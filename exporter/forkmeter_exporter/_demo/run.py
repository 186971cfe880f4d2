"""Start the demo's processes, show the tree, and leave nothing behind."""

import math
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import click
import multiprocess

from forkmeter import _native, _segments
from forkmeter._errors import NoSegmentError
from forkmeter_collector._nodes import call_tree
from forkmeter_collector._snapshot import Apps, take_snapshot
from forkmeter_exporter import _server
from forkmeter_exporter._access import Access
from forkmeter_exporter._demo import load
from forkmeter_exporter._text import tree_lines
from forkmeter_exporter._web import Web

_WORKERS = 4
_START_SECONDS = 30


def run(app: str, listener: socket.socket, seconds: float | None) -> None:
    _refuse_a_real_app(app)
    signal.signal(signal.SIGHUP, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        stack.callback(_remove, app)
        door = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        port = _server.address_of(door).port
        shop = stack.enter_context(_gunicorn(app, door))
        for caller in load.CALLERS:
            customer = multiprocess.get_context("fork").Process(
                target=load.keep_calling, args=(caller, port, os.getpid())
            )
            customer.start()
            stack.callback(customer.join)
            stack.callback(customer.kill)
        stack.callback(_ignore_interrupts)
        threading.Thread(
            target=_server.Server(Web(Apps([app]), Access()), [listener]).run, daemon=True
        ).start()

        collector = f"http://{_server.address_of(listener)}"
        banner = (
            f"A shop with {_WORKERS} gunicorn workers, and {len(load.CALLERS)} callers. Ctrl-C stops it.\n"
            f"  shop       http://127.0.0.1:{port}/products\n"
            f"  metrics    {collector}/metrics\n"
            f"  call tree  {collector}/tree?type=root\n"
            f"  callers    {collector}/origin?id=/checkout\n"
        )
        _wait_for_calls(app, shop)
        _show(app, banner, math.inf if seconds is None else seconds)


def _refuse_a_real_app(app: str) -> None:
    with suppress(NoSegmentError), _segments.opened(app, os.O_RDONLY) as fd:
        if app != "demo" or _native.is_in_use(fd):
            raise click.ClickException(
                f"app {app!r} already has figures; give the demo another name with --app"
            )
    _remove(app)


def _remove(app: str) -> None:
    with suppress(NoSegmentError):
        _segments.remove(app)


def _ignore_interrupts() -> None:
    """A second Ctrl-C must not cut the clean-up short."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)


@contextmanager
def _gunicorn(app: str, door: socket.socket) -> Iterator[subprocess.Popen[bytes]]:
    options = [f"--workers={_WORKERS}", f"--bind=fd://{door.fileno()}", "--log-level=error"]
    with subprocess.Popen(
        [sys.executable, "-m", "gunicorn", *options, "forkmeter_exporter._demo.shop:app"],
        env=os.environ | {"FORKMETER_APP": app},
        pass_fds=[door.fileno()],
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(3)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)


def _wait_for_calls(app: str, shop: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not os.path.exists(_segments.path_of(app)):
        if shop.poll() is not None or time.monotonic() > deadline:
            raise click.ClickException("the shop did not start recording; see its messages above")
        time.sleep(0.05)


def _show(app: str, banner: str, seconds: float) -> None:
    deadline, live = time.monotonic() + seconds, sys.stdout.isatty()
    click.echo(banner)
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(left, 1 if live else 2))
        with suppress(NoSegmentError):
            tree = tree_lines(call_tree(take_snapshot(app, windows=True)))
            click.clear()
            click.echo(f"{banner}\n{tree}" if live else tree)
