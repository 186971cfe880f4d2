"""Real servers on loopback, each in a process group that ends with the test."""

import copy
import json
import os
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

import psutil

from tests.support.metrics import Scrape
from tests.support.processes import DEADLINE, eventually
from tests.support.tools import ROOT, tool

BIN = Path(sys.executable).parent

NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port};
        location / {{ proxy_pass http://unix:{socket}; proxy_set_header X-Request-Start "t=${{msec}}"; }}
    }}
}}
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as door:
        return door.getsockname()[1]


def cli(*arguments, prefix=(), **options):
    return subprocess.run(
        [*prefix, BIN / "forkmeter", *arguments], capture_output=True, text=True, timeout=DEADLINE, **options
    )


class Server:
    def __init__(self, command, log, *, env=None, port=None, **options):
        self.host, self.port, self._log = "127.0.0.1", port, log
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                list(map(str, command)),
                env=os.environ | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **{"cwd": ROOT} | options,
            )

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def wait_for(self, pattern, seconds=DEADLINE):
        def found():
            running = self.process.poll() is None
            match = re.search(pattern, self.log)
            assert match or running, self.log
            return match

        return eventually(found, seconds=seconds)

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex((self.host, self.port)) == 0

    def workers(self):
        return psutil.Process(self.process.pid).children()

    def request(self, path, method="GET", body=None, headers=None):
        with closing(HTTPConnection(self.host, self.port, timeout=DEADLINE)) as connection:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            response.body = response.read()
            return response

    def get(self, path, **headers):
        response = self.request(
            path, headers={name.replace("_", "-"): value for name, value in headers.items()}
        )
        assert response.status == 200, (response.status, response.body, self.log)
        return response.body.decode()

    def load(self, path, requests, callers=4):
        with ThreadPoolExecutor(callers) as pool:
            return list(pool.map(self.get, [path] * requests))

    def scrape(self):
        return Scrape(self.get("/metrics"))

    def _semaphores(self):
        """Those of `multiprocessing`, whose tracker is killed with the rest and cannot remove them."""
        found = []
        for path in Path("/dev/shm").glob("sem.mp-*"):
            with suppress(OSError):
                if re.search(
                    rf" {path.stat().st_ino} +/dev/shm/sem",
                    Path(f"/proc/{self.process.pid}/maps").read_text(),
                ):
                    found.append(path)
        return found

    def kill(self):
        semaphores = self._semaphores() if self.process.poll() is None else []
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        for path in semaphores:
            path.unlink(missing_ok=True)


class Prometheus(Server):
    def query(self, expression, at=None):
        response = self.request(f"/api/v1/query?{urlencode({'query': expression, 'time': at or ''})}")
        results = json.loads(response.body)["data"]["result"] if response.status == 200 else []
        return [float(result["value"][1]) for result in results]


class Servers(ExitStack):
    def __init__(self, directory):
        super().__init__()
        self.directory, self._count = directory, 0

    def start(self, *command, kind=Server, **options):
        self._count += 1
        server = kind(command, self.directory / f"server-{self._count}.log", **options)
        self.callback(server.kill)
        return server

    def on_socket(self, command_for, **options):
        """Hand the server a socket that already listens, so that no port can be lost to a race."""
        with socket.create_server(("127.0.0.1", 0)) as door:
            port, fd = door.getsockname()[1], door.fileno()
            return self.start(*command_for(fd), port=port, pass_fds=[fd], **options)

    def gunicorn(self, target, *arguments, bin=BIN, **options):
        # gunicorn's control socket and heartbeat files go under the test's directory.
        options["env"] = {"HOME": str(self.directory), **options.get("env", {})}
        server = self.start(bin / "gunicorn", "--bind=127.0.0.1:0", *arguments, target, **options)
        server.port = int(server.wait_for(r"Listening at: http://127.0.0.1:(\d+) ")[1])
        return server

    def uvicorn(self, target, *arguments, **options):
        server = self.start(BIN / "uvicorn", "--port=0", "--no-access-log", *arguments, target, **options)
        server.port = int(server.wait_for(r"running on http://127.0.0.1:(\d+) ")[1])
        eventually(server.is_listening)
        return server

    def uwsgi(self, target, *arguments, **options):
        common = [f"--virtualenv={sys.prefix}", f"--module={target}", "--need-app", *arguments]
        return self.on_socket(lambda fd: [BIN / "uwsgi", f"--http-socket=fd://{fd}", *common], **options)

    def nginx(self, upstream):
        """In front of that Unix socket."""
        port = free_port()
        (self.directory / "nginx.conf").write_text(NGINX.format(port=port, socket=upstream))
        server = self.start(
            tool("nginx"), "-p", self.directory, "-e", "stderr", "-c", "nginx.conf", port=port
        )
        eventually(server.is_listening)
        return server

    def collector(self, *arguments, listen="127.0.0.1:0", bin=BIN, prefix=(), **options):
        server = self.start(*prefix, bin / "forkmeter", "collect", "--listen", listen, *arguments, **options)
        host, port = server.wait_for(r"on http://\[?([^]\s]+)\]?:(\d+)\n").groups()
        server.host, server.port = host, int(port)
        return server

    def run(self, app, *command, listen="127.0.0.1:0", prefix=(), **options):
        """A command under `forkmeter run`. Its `collector` can be asked as a server can."""
        server = self.start(
            *prefix, BIN / "forkmeter", "run", app, f"--listen={listen}", "--", *command, **options
        )
        server.collector = copy.copy(server)
        server.collector.port = int(server.wait_for(r"forkmeter: serving .* on http://127.0.0.1:(\d+)\n")[1])
        return server

    def prometheus(self, *collectors, features="", program=None, settings=()):
        targets = [f"127.0.0.1:{collector.port}" for collector in collectors]
        job = {"job_name": "forkmeter", "scrape_interval": "1s", "static_configs": [{"targets": targets}]}
        config = self.directory / f"prometheus-{self._count}.yml"
        config.write_text(json.dumps({"scrape_configs": [job], **dict(settings)}))
        server = self.start(
            program or tool("prometheus"),
            f"--enable-feature={features}",
            f"--config.file={config}",
            f"--storage.tsdb.path={self.directory / f'tsdb-{self._count}'}",
            "--web.listen-address=127.0.0.1:0",
            kind=Prometheus,
        )
        server.port = int(server.wait_for(r'msg="Listening on".* address=127.0.0.1:(\d+)')[1])
        return server


def promtool_complaints(text):
    result = subprocess.run([tool("promtool"), "check", "metrics"], input=text.encode(), capture_output=True)
    return (result.stdout + result.stderr).decode() or result.returncode
