"""Run the named benchmarks, or all, each in a fresh interpreter with its own multiprocess directory."""

import os
import platform
import re
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

BENCHMARKS = ["recording", "scraping", "middleware", "rules", "custom", "history", "fleet"]


def main() -> None:
    names = sys.argv[1:] or BENCHMARKS
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"no benchmark {', '.join(unknown)}; there are {', '.join(BENCHMARKS)}")
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(
        f"{os.cpu_count()} x {processor[1] if processor else platform.machine()}, "
        f"CPython {platform.python_version()}, prometheus_client {version('prometheus_client')}\n",
        flush=True,
    )
    for name in names:
        # On a tmpfs, which is where the peer is fastest.
        with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
            environment = os.environ | {"PROMETHEUS_MULTIPROC_DIR": directory}
            subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], env=environment, check=True)


main()
