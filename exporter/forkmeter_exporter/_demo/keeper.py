"""Run the shop and its customers until standard input ends, and then leave nothing behind.

Standard input is a pipe from the demo, which the kernel closes however the demo ends.
"""

import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import multiprocess

from forkmeter_collector import _control
from forkmeter_collector._errors import NoSegmentError
from forkmeter_exporter._address import address_of
from forkmeter_exporter._demo import carrier, load, script

WORKERS = 4
_TIMEOUT_SECONDS = 20  # after which gunicorn ends the stuck worker


def keep(app: str, door: socket.socket, directory: str) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        service = stack.enter_context(carrier.server())
        shop = stack.enter_context(_gunicorn(app, door, f"http://127.0.0.1:{service.server_port}/"))
        for caller in load.CALLERS:
            customer = multiprocess.get_context("fork").Process(
                target=load.keep_calling, args=(caller, address_of(door).port, os.getpid())
            )
            customer.start()
            stack.callback(customer.join)
            stack.callback(customer.kill)
        threading.Thread(target=service.serve_forever, daemon=True).start()
        version = script.version()
        while shop.poll() is None and not _has_demo_ended(within=0.1):
            if version != (version := script.version()):
                shop.send_signal(signal.SIGHUP)
    if _has_demo_ended(within=0):
        shutil.rmtree(directory, ignore_errors=True)
        remove_segment(app)


def remove_segment(app: str) -> None:
    with suppress(NoSegmentError):
        _control.reset(app)


def _has_demo_ended(*, within: float) -> bool:
    return bool(select.select([sys.stdin], [], [], within)[0])


@contextmanager
def _gunicorn(app: str, door: socket.socket, carrier_url: str) -> Iterator[subprocess.Popen[bytes]]:
    options = [f"--workers={WORKERS}", f"--bind=fd://{door.fileno()}", f"--timeout={_TIMEOUT_SECONDS}"]
    with subprocess.Popen(
        [sys.executable, "-m", "gunicorn", *options, "forkmeter_exporter._demo.shop:app"],
        env=os.environ
        | {"FORKMETER_APP": app, "CARRIER_URL": carrier_url, script.BEGAN_VARIABLE: str(script.began)},
        pass_fds=[door.fileno()],
        stdin=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGQUIT)  # or it would wait for the stuck worker
            with suppress(subprocess.TimeoutExpired):
                process.wait(3)
            with suppress(ProcessLookupError):  # a stuck worker can outlive its master
                os.killpg(process.pid, signal.SIGKILL)


if __name__ == "__main__":
    keep(sys.argv[1], socket.socket(fileno=int(sys.argv[2])), sys.argv[3])
