"""Processes that end with the benchmark that started them."""

import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

import multiprocess
import waitress

from tests.support.servers import Servers

fork = multiprocess.get_context("fork")


def start(stack: ExitStack, target: Callable[[], object]) -> int:
    process = fork.Process(target=target)
    process.start()
    stack.callback(process.join)
    stack.callback(process.kill)
    return int(process.pid)


def serve(stack: ExitStack, wsgi: Any) -> int:
    """The port of a WSGI app behind the collector's own server library."""
    with socket.create_server(("127.0.0.1", 0)) as door:
        start(stack, lambda: waitress.create_server(wsgi, sockets=[door]).run())
        return int(door.getsockname()[1])


@contextmanager
def live_workers(count: int, work: Callable[[], object]) -> Iterator[None]:
    """Workers that have done their work and stay alive."""
    done = fork.Barrier(count + 1)

    def work_and_wait() -> None:
        work()
        done.wait()
        fork.Event().wait()

    with ExitStack() as stack:
        for _ in range(count):
            start(stack, work_and_wait)
        done.wait()
        yield


@contextmanager
def real_servers() -> Iterator[Servers]:
    with tempfile.TemporaryDirectory() as directory, Servers(Path(directory)) as servers:
        yield servers


def getter(
    port: int, path: str = "/metrics", encoding: str = "gzip", accept: str = "*/*"
) -> Callable[[], bytes]:
    """Prometheus asks for gzip."""
    opener = build_opener(ProxyHandler({}))
    opener.addheaders = [("Accept-Encoding", encoding), ("Accept", accept)]
    return lambda: opener.open(f"http://127.0.0.1:{port}{path}").read()
