"""Run the named benchmarks, or all, each in a fresh interpreter with its own multiprocess directory."""

import os
import platform
import re
import subprocess
import sys
import tempfile
import textwrap
from importlib.metadata import distributions
from pathlib import Path

BENCHMARKS = [
    "recording", "scraping", "scaling", "serving", "starting", "single", "middleware", "rules", "quotas", "custom",
    "page", "history", "fleet", "retiring", "tasks", "running", "dependencies", "threads",
]  # fmt: skip
PEERS = [
    "prometheus_client", "promrs", "opentelemetry-sdk", "flask", "fastapi", "gunicorn", "prometheus-flask-exporter",
    "prometheus-fastapi-instrumentator", "limits", "flask-limiter", "opentelemetry-instrumentation",
]  # fmt: skip


def main() -> None:
    names = sys.argv[1:] or BENCHMARKS
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"no benchmark {', '.join(unknown)}; there are {', '.join(BENCHMARKS)}")
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(
        f"{os.cpu_count()} x {processor[1] if processor else platform.machine()}, Linux {platform.release()}"
    )
    print(f"CPython {sys.version}")
    installed = (f"{name} {each.version}" for name in PEERS for each in distributions(name=name))
    print(textwrap.fill(", ".join(installed), 110), end="\n\n", flush=True)
    for name in names:
        # On a tmpfs, which is where the peer is fastest.
        with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
            environment = os.environ | ({} if name == "single" else {"PROMETHEUS_MULTIPROC_DIR": directory})
            subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], env=environment, check=True)


main()
