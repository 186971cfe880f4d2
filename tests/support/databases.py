"""Real database servers, on Unix sockets in a directory of their own. Each notes the statements that it is sent."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.processes import DEADLINE, NOBODY
from tests.support.servers import Servers
from tests.support.tools import tool


class Database:
    def __init__(self, log, pattern, **address):
        self.address, self._log, self._pattern = address, log, re.compile(pattern, re.MULTILINE)

    @contextmanager
    def statements(self):
        """A list that gets the statements of the `with` block, by the server's own account."""
        start, found = self._log.stat().st_size, []
        yield found
        found += self._pattern.findall(self._log.read_bytes()[start:].decode())


@contextmanager
def _home():
    """Not under pytest's directory, which only its owner may enter: PostgreSQL will not run as root."""
    user = {"user": NOBODY, "group": NOBODY} if os.geteuid() == 0 else {}
    home = Path(tempfile.mkdtemp(prefix="database-"))
    try:
        if user:
            os.chown(home, NOBODY, NOBODY)
        with Servers(home) as servers:
            yield home, servers, {"cwd": home, **user}
    finally:
        shutil.rmtree(home)


@contextmanager
def postgresql():
    """With the database `postgres`."""
    with _home() as (home, servers, options):
        initdb = [
            tool("initdb"),
            "--no-sync",
            "--auth=trust",
            "--username=app",
            "--locale=C",
            "-E",
            "UTF8",
            "data",
        ]
        subprocess.run(initdb, check=True, capture_output=True, **options)
        settings = ["--listen_addresses=", "--fsync=off", "--log_statement=all", "--log_line_prefix="]
        server = servers.start(tool("postgres"), "-D", "data", "-k", home, *settings, **options)
        server.wait_for("ready to accept connections")
        try:
            pattern = r"^LOG:  (?:statement|execute [^:\n]*): (.*)"
            yield Database(home / "server-1.log", pattern, host=str(home), user="app")
        finally:
            server.process.send_signal(signal.SIGQUIT)  # a kill would leave its shared memory behind
            server.process.wait(DEADLINE)


@contextmanager
def mariadb():
    """With the database `shop`, and no accounts to check."""
    with _home() as (home, servers, options):
        (home / "data/shop").mkdir(parents=True)
        for folder in ("data", "data/shop"):
            os.chown(home / folder, options.get("user", -1), -1)
        server = servers.start(
            tool("mariadbd"),
            *("--no-defaults", "--skip-networking", "--skip-grant-tables", "--innodb-log-file-size=4M"),
            *(f"--datadir={home}/data", f"--socket={home}/socket", "--innodb-flush-log-at-trx-commit=0"),
            *("--general-log", f"--general-log-file={home}/statements", "--innodb-buffer-pool-size=8M"),
            **options,
        )
        server.wait_for("ready for connections")
        yield Database(home / "statements", r"\d Query\t(.*)", unix_socket=f"{home}/socket", user="app")
