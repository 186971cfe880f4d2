"""The command's environment, and becoming the command."""

from __future__ import annotations

import errno
import os
import signal
import sys
from contextlib import suppress
from importlib.util import find_spec

TYPE_CHECKING = False  # every app waits for what is imported here
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import NoReturn


class LaunchError(Exception):
    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def _given_environment() -> dict[str, str]:
    """As this process got it. Python has since set LC_CTYPE in the C locale, and a sitecustomize may do more."""
    with suppress(OSError), open("/proc/self/environ", "rb") as file:
        pairs = (os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0"))
        if given := {name: value for name, equals, value in pairs if name and equals}:
            return given
    return dict(os.environ)


def metered_environment(app: str | None) -> dict[str, str]:
    """One in which every Python meters the libraries that it imports."""
    package = find_spec("forkmeter")
    assert package and package.origin
    startup = os.path.join(os.path.dirname(os.path.abspath(package.origin)), "_auto", "startup")
    if os.pathsep in startup:
        raise LaunchError(f"cannot put {startup} on PYTHONPATH; install forkmeter under a path with no ':'")
    environment = _given_environment() | ({"FORKMETER_APP": app} if app else {})
    earlier = environment.get("PYTHONPATH")
    others = [entry for entry in earlier.split(os.pathsep) if entry != startup] if earlier else []
    return environment | {"PYTHONPATH": os.pathsep.join([startup, *others])}


def _cannot_run(program: str, error: OSError) -> LaunchError:
    """With a shell's exit status."""
    if error.errno not in (errno.ENOENT, errno.ENOTDIR):
        return LaunchError(f"cannot run {program!r:.200}: {error.strerror}", 126)
    from shutil import which

    if which(program):
        cause = "the interpreter in its first line is missing"
    elif not os.path.dirname(program) and (ours := which(program, path=os.path.dirname(sys.executable))):
        cause = f"it is not on PATH; give its whole path, {ours}"
    else:
        cause = "no such command"
    return LaunchError(f"cannot run {program!r:.200}: {cause}", 127)


def plain_environment() -> dict[str, str]:
    """Off Linux, this one notes that the app need not say again why forkmeter is off."""
    return _given_environment() if sys.platform == "linux" else dict(os.environ)


def become(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    try:
        if not command[0]:
            raise FileNotFoundError(errno.ENOENT, "")
        if sys.platform == "win32":
            sys.exit(_wait_for(command, environment))
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execvpe(command[0], list(command), environment)
    except OSError as error:
        raise _cannot_run(command[0], error) from None


def _wait_for(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """On Windows `exec` starts a new process and ends this one, which would lose the exit status."""
    import subprocess

    signal.signal(signal.SIGINT, lambda *_: None)  # the console gives Ctrl-C to the command too
    return subprocess.call(command, env=environment)
