"""Programs that pip cannot install. Tests that need a missing one are skipped, except in CI."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def unavailable(reason):
    (pytest.fail if os.environ.get("REQUIRE_TOOLS") else pytest.skip)(reason)


def tool(name):
    path = shutil.which(name, path=f"{ROOT / '.tools/usr/bin'}{os.pathsep}{os.environ['PATH']}")
    return path or unavailable(f"{name} is not installed; .ci/install-tools fetches it")


def need_root():
    if os.geteuid() != 0:
        unavailable("this test changes user or makes namespaces, which takes root")


def own_dev_shm(size="64m", setup="true"):
    """A command prefix that gives the command a /dev/shm of its own."""
    need_root()
    script = f'mount -t tmpfs -o size={size} tmpfs /dev/shm && {setup} && exec "$@"'
    return [tool("unshare"), "--mount", "sh", "-c", script, "sh"]
