"""`make wheels`: build each wheel into dist/, audit it, install it without a compiler, and run it if we can."""

import os
import shutil

import pytest

from tests.platforms.main_job import count_exactly_across_a_kill
from tests.platforms.targets import BIN, TARGETS, run
from tests.support.tools import ROOT


def test_cibuildwheel_builds_the_same_wheels():
    listed = run(
        BIN / "cibuildwheel", "--platform=linux", "--archs=x86_64,aarch64", "--print-build-identifiers"
    )

    assert sorted(listed.split()) == sorted(map(str, TARGETS))


@pytest.mark.parametrize(
    "target", TARGETS, ids=lambda each: f"{each}-{'run' if each.can_run else 'only-built'}"
)
def test_wheel(target, name, servers, tmp_path):
    built = target.build(target.zig, tmp_path)
    run(BIN / "auditwheel", "repair", built, cwd=tmp_path, PATH=f"{BIN}:{os.environ['PATH']}")
    [wheel] = tmp_path.glob(f"wheelhouse/*-{target.abi}-*{target.policy}*.whl")

    bin = target.install(tmp_path / "environment", wheel, "gunicorn")

    assert not list(bin.parent.glob("lib/*/site-packages/forkmeter.libs")), "it needs more than the C library"
    if target.can_run:
        count_exactly_across_a_kill(servers, bin)
    (ROOT / "dist").mkdir(exist_ok=True)
    shutil.copy(wheel, ROOT / "dist")
