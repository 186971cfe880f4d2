"""What metering adds to an empty job in RQ, whose worker forks a process for each one."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import redis
import rq

import forkmeter.testing
from benchmarks.measure import report_cost, typical

JOBS, ROUNDS = 150, 7
WORKER = """
import os, sys, redis, rq
worker = rq.Worker(["default"], connection=redis.Redis(unix_socket_path=sys.argv[1]))
before = sum(os.times()[:4])
worker.work(burst=True, logging_level="ERROR")
print(sum(os.times()[:4]) - before)
"""


def cpu_seconds_each(socket: Path, first_line: str) -> float:
    queue = rq.Queue(connection=redis.Redis(unix_socket_path=str(socket)))
    for _ in range(JOBS):
        queue.enqueue("os.getpid", result_ttl=0)
    return float(subprocess.check_output([sys.executable, "-c", first_line + WORKER, socket])) / JOBS


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, forkmeter.testing.App(real_clock=True) as app:
        socket = Path(directory, "redis")
        command = ["redis-server", "--port", "0", "--unixsocket", os.fspath(socket), "--save", ""]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
            try:
                while not socket.exists() and server.poll() is None:
                    time.sleep(0.01)
                rounds = [
                    [cpu_seconds_each(socket, line) for line in ("import forkmeter.auto", "")]
                    for _ in range(ROUNDS)
                ]
            finally:
                server.terminate()
        metered, plain = typical(rounds)
        report_cost("The CPU time of an empty RQ job", metered, "an unmetered worker", plain)
        assert app.figures("os.getpid").calls == JOBS * ROUNDS


if __name__ == "__main__":
    if shutil.which("redis-server"):
        main()
    else:
        print("The CPU time of an empty RQ job\n    not measured: redis-server is not installed")
