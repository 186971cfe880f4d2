"""Building forkmeter for each Linux platform on one x86-64 machine, and installing it where it can be run.

    python -m tests.platforms.targets cp313-musllinux_x86_64

builds with Debian's GCC for that target, and installs the result in .tools/musl/forkmeter/environment, to be tested.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tests.support.tools import ROOT

TOOLS, HERE = ROOT / ".tools", Path(__file__).parent
BIN = Path(sys.executable).parent
SOURCES = (
    "LICENSE",
    "MANIFEST.in",
    "README.md",
    "pyproject.toml",
    "setup.py",
    "shm",
    "collector",
    "exporter",
)

# The script that makes an interpreter for a platform other than this machine's, where it goes, and Debian's GCC for it.
FOREIGN = {
    "cp313-musllinux_x86_64": ("musl", "bin", "musl-gcc"),
    "cp313-manylinux_aarch64": ("aarch64", "root/usr/bin", "aarch64-linux-gnu-gcc"),
}


def run(*command, cwd=ROOT, **variables):
    result = subprocess.run(
        list(map(str, command)), cwd=cwd, env=os.environ | variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def uv(*arguments, **variables):
    return run(BIN / "uv", *arguments, UV_PYTHON_DOWNLOADS="never", **variables)


class Target(NamedTuple):
    abi: str
    libc: str
    machine: str

    def __str__(self):
        """As cibuildwheel names it."""
        return f"{self.abi}-{self.libc}_{self.machine}"

    @property
    def is_native(self):
        return (self.libc, self.machine) == ("manylinux", "x86_64")

    @property
    def can_run(self):
        return self.is_native or str(self) in FOREIGN

    @property
    def policy(self):
        return f"{self.libc}_{'2_17' if self.libc == 'manylinux' else '1_2'}_{self.machine}"

    @property
    def zig(self):
        """Which is clang, with each C library's headers."""
        import ziglang

        library = "gnu.2.17" if self.libc == "manylinux" else "musl"
        return (
            f"{HERE}/zig-cc {Path(ziglang.__file__).with_name('zig')} -target {self.machine}-linux-{library}"
        )

    def native_python(self):
        """The same CPython for this machine. Its headers serve all four platforms, whose types have the same sizes."""
        version = f"3.{self.abi[3:5]}"
        package = f"python{'-freethreading' * self.abi.endswith('t')}={version}"
        prefix = TOOLS / package.replace("=", "-")
        if not prefix.exists():
            run(
                "micromamba",
                "create",
                "-y",
                "-p",
                prefix,
                "--override-channels",
                "-c",
                "conda-forge",
                package,
                "pip",
            )
        return prefix / "bin/python"

    def build(self, compiler, folder):
        """A wheel, from a strict build."""
        source = folder / "source"
        source.mkdir(parents=True)
        for name in SOURCES:
            if (ROOT / name).is_dir():
                shutil.copytree(
                    ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", "*.so")
                )
            else:
                shutil.copy(ROOT / name, source)
        uv(
            *("build", "--wheel", "--python", self.native_python(), source),
            CC=compiler,
            LDSHARED=f"{compiler} -shared",
            CFLAGS="-DNDEBUG -fwrapv -g0",
            FORKMETER_STRICT_BUILD="1",
            SETUPTOOLS_EXT_SUFFIX=".so",
            _PYTHON_HOST_PLATFORM=f"linux-{self.machine}",
        )
        [wheel] = source.glob("dist/*.whl")
        return wheel

    def install(self, environment, *requirements):
        """From wheels alone. Returns the folder of commands, which work if the target `can_run`."""
        uv("venv", "--python", self.native_python(), environment)
        python = environment / "bin/python"
        platform = f"{self.machine}-{'manylinux_2_28' if self.libc == 'manylinux' else 'unknown-linux-musl'}"
        uv("pip", "install", "--python", python, "--python-platform", platform, "--no-build", *requirements)
        if str(self) in FOREIGN:
            name, home, _ = FOREIGN[str(self)]
            run(HERE / f"make-{name}")
            # Compiling is slow in an emulated or unoptimised CPython.
            library = (TOOLS / name / home).parent / "lib/python3.13"
            run(
                python,
                "-m",
                "compileall",
                "-qq",
                "-x",
                "/(test|idlelib|tkinter)/",
                library,
                environment / "lib",
            )
            python.unlink()
            python.symlink_to(TOOLS / name / "bin/python")
            (environment / "pyvenv.cfg").write_text(
                f"home = {TOOLS / name / home}\ninclude-system-site-packages = false\n"
            )
        return python.parent


TARGETS = [
    Target(abi, libc, machine)
    for abi in ("cp310", "cp311", "cp312", "cp313", "cp314", "cp314t")
    for libc in ("manylinux", "musllinux")
    for machine in ("x86_64", "aarch64")
]


def main(identifier):
    [target] = [each for each in TARGETS if str(each) == identifier]
    name, _, compiler = FOREIGN[identifier]
    run(HERE / f"make-{name}")
    folder = TOOLS / name / "forkmeter"
    shutil.rmtree(folder, ignore_errors=True)
    target.install(folder / "environment", f"{target.build(compiler, folder)}[core-test]")


if __name__ == "__main__":
    main(*sys.argv[1:])
