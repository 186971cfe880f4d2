"""What is built for each platform. `tests/servers/test_main_job.py` installs and runs Linux's."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest
from packaging import tags
from packaging.utils import parse_wheel_filename

from tests.support.processes import DEADLINE
from tests.support.tools import ROOT

pytestmark = pytest.mark.long

NO_COMPILER = {"CC": "/bin/false"}


def python(*arguments, cwd, **variables):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True, timeout=3 * DEADLINE
    )


def build(kind, source, **variables):
    return python("-m", "build", "--no-isolation", f"--{kind}", cwd=source, **NO_COMPILER, **variables)


@pytest.fixture
def source(tmp_path):
    source = tmp_path / "source"
    for folder in ("shm", "collector", "exporter"):
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info")
        )
    for file in ("LICENSE", "MANIFEST.in", "README.md", "pyproject.toml", "setup.py"):
        shutil.copy(ROOT / file, source)
    return source


def wheel_for(platform, source):
    result = build("wheel", source, _PYTHON_HOST_PLATFORM=platform)
    assert result.returncode == 0, result.stdout + result.stderr
    [wheel] = source.glob("dist/*.whl")
    return wheel


@pytest.mark.parametrize(
    ("platform", "machines"),
    [
        ("macosx-14.5-arm64", [list(tags.mac_platforms((15, 0), chip)) for chip in ("arm64", "x86_64")]),
        ("win-amd64", [["win_amd64"]]),
    ],
    ids=["macOS", "Windows"],
)
def test_a_laptops_wheel_needs_no_compiler_and_is_never_chosen_on_linux(source, platform, machines):
    wheel = wheel_for(platform, source)
    ours = parse_wheel_filename(wheel.name)[3]

    assert all(ours & set(tags.compatible_tags(platforms=platforms)) for platforms in machines)
    assert not ours & set(tags.sys_tags())
    with zipfile.ZipFile(wheel) as archive:
        assert [name for name in archive.namelist() if "_native" in name] == ["forkmeter/_native.pyi"]


SUITE = """
import forkmeter

def test_where_it_comes_from():
    assert "/installed/" in forkmeter.__file__

def test_counts(forkmeter_app):
    assert forkmeter_app.figures().calls == 1
"""


def test_the_installed_plugin_is_found_and_gives_no_warning_if_forkmeter_was_imported_first(source, tmp_path):
    with zipfile.ZipFile(wheel_for("win-amd64", source)) as archive:
        archive.extractall(tmp_path / "installed")
    (tmp_path / "test_suite.py").write_text(SUITE)
    code = "import forkmeter, pytest; pytest.main(['-Werror', 'test_suite.py'])"
    variables = {"PYTHONPATH": str(tmp_path / "installed"), "PYTEST_ADDOPTS": "", "FORKMETER_ENABLED": "0"}
    result = python("-c", code, cwd=tmp_path, **variables)

    assert "= 1 passed, 1 skipped in" in result.stdout, result.stdout + result.stderr


def test_on_linux_a_build_without_a_compiler_fails(source):
    result = build("wheel", source)

    assert (result.returncode, list(source.glob("dist/*"))) == (1, [])
    assert "/bin/false" in result.stdout + result.stderr


def test_a_source_archive_made_on_a_laptop_has_the_core(source):
    build("sdist", source, _PYTHON_HOST_PLATFORM="macosx-14.5-arm64")
    [path] = source.glob("dist/*.tar.gz")

    with tarfile.open(path) as archive:
        packed = {name.partition("/")[2] for name in archive.getnames() if name.endswith((".c", ".h"))}
    assert packed == {str(file.relative_to(ROOT)) for file in ROOT.glob("shm/native/**/*.[ch]")}
