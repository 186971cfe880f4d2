"""Programs that pip cannot install. A test is skipped if one is missing, too old or broken, except in CI."""

import functools
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

OLDEST = {
    "chromium": (114,),  # Debian 12's first
    "prometheus": (2, 42),  # Debian 12's
    "promtool": (2, 42),
    "systemd-analyze": (250,),  # for --offline and --recursive-errors
    "tmux": (3, 2),  # for -D
    "unshare": (2, 36),  # for --time
}
# Root in a container is often not allowed what these are for.
TRIALS = {
    "unshare": ["--mount", "--pid", "--fork", "--mount-proc", "true"],
    "setpriv": ["--bounding-set=-all", "true"],
}


def unavailable(reason):
    (pytest.fail if os.environ.get("REQUIRE_TOOLS") else pytest.skip)(reason)


def tool(name):
    servers = [
        "/usr/sbin",
        *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True),
    ]  # Debian's places
    folders = [ROOT / ".tools/usr/bin", os.environ["PATH"], *servers]
    path = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    if fault := _fault_of(name, path) if path else "is not installed; .ci/install-tools fetches it":
        unavailable(f"{name} {fault}")
    return path


@functools.cache
def _fault_of(name, path):
    def run(*arguments):
        return subprocess.run([path, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    if name in OLDEST:
        answer = run("-V" if name == "tmux" else "--version")
        version = re.search(r"(?im)^[a-z, -]+(\d+(?:\.\d+)*)", answer.stdout)
        if answer.returncode or not version:
            return f"does not tell its version: {answer.stdout.strip():.200}"
        if tuple(map(int, version[1].split("."))) < OLDEST[name]:
            return f"is {version[1]}, and this test needs {'.'.join(map(str, OLDEST[name]))}"
    if name in TRIALS and (answer := run(*TRIALS[name])).returncode:
        return f"does not work here: {answer.stdout.strip():.200}"
    return None


def need_root():
    if os.geteuid() != 0:
        unavailable("this test changes user or makes namespaces, which takes root")


def own_dev_shm(size="64m", setup="true"):
    """A command prefix that gives the command a /dev/shm of its own."""
    need_root()
    script = f'mount -t tmpfs -o size={size} tmpfs /dev/shm && {setup} && exec "$@"'
    return [tool("unshare"), "--mount", "sh", "-c", script, "sh"]


def compile_c(*arguments):
    """Build a test's own program or library, with the core's headers."""
    flags = [
        "-std=gnu11",
        "-D_GNU_SOURCE",
        f"-I{ROOT}/shm/native",
        *["-mcx16"] * (platform.machine() == "x86_64"),
    ]
    subprocess.run([tool("cc"), *flags, *arguments], check=True)
