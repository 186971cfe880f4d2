"""The Python stacks of workers whose calls have run too long, read from outside by py-spy.

Nothing runs in the worker, and it is not paused. So this works while it holds the GIL, and cannot disturb it.
"""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from forkmeter_collector._values import Snapshot
from forkmeter_exporter._text import printable

TOO_LONG_SECONDS = 1.0
_WAIT_SECONDS = 10
_TRIES = 3  # a stack that changes while it is read can be unreadable
_CAP_SYS_PTRACE = 19
_YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")


class StackError(Exception):
    pass


def _find_py_spy() -> str:
    """The extra puts it in this Python's folder of commands, which need not be on PATH."""
    installed = (file for package in metadata.distributions(name="py-spy") for file in package.files or ())
    if path := next(
        (str(file.locate()) for file in installed if file.name == "py-spy"), shutil.which("py-spy")
    ):
        return path
    raise StackError("stacks need py-spy: pip install 'forkmeter[stacks]'")


def _status(process: object) -> dict[bytes, bytes]:
    return dict(
        line.partition(b":")[::2] for line in Path(f"/proc/{process}/status").read_bytes().split(b"\n")
    )


def _may_trace_all() -> bool:
    return bool(int(_status("self")[b"CapEff"], 16) >> _CAP_SYS_PTRACE & 1)


def _missing_permission(pid: int) -> str:
    """Which of the kernel's checks in ptrace(2) has refused."""
    scope = int(_YAMA.read_text()) if _YAMA.exists() else 0
    if scope == 3:
        return "kernel.yama.ptrace_scope is 3, so nobody may read another process until the next boot"
    if _may_trace_all():
        return "this process has CAP_SYS_PTRACE, so seccomp, AppArmor or SELinux forbids process_vm_readv"
    cure = "run this as root with CAP_SYS_PTRACE (--cap-add SYS_PTRACE for Docker)"
    with suppress(OSError):
        if (owner := int(_status(pid)[b"Uid"].split()[0])) != os.geteuid():
            return f"the worker belongs to another user (uid {owner}); {cure}"
    if scope:
        return f"kernel.yama.ptrace_scope is {scope}, which also shuts out the worker's own user; {cure}"
    return f"the worker has changed user, or has privileges that this process lacks; {cure}"


def _dump(py_spy: str, pid: int) -> list[dict[str, Any]]:
    command = [py_spy, "dump", "--json", "--nonblocking", f"--pid={pid}"]
    for _ in range(_TRIES):
        try:
            answer = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_WAIT_SECONDS, check=False
            )
        except subprocess.TimeoutExpired:
            raise StackError(f"py-spy gave no answer in {_WAIT_SECONDS} s") from None
        except OSError as error:
            raise StackError(f"cannot run {py_spy}: {error.strerror}") from None
        with suppress(ValueError, KeyError, TypeError):
            return [_thread(each) for each in json.loads(answer.stdout)]
        said = " ".join(answer.stderr.decode(errors="replace").partition("Stack backtrace")[0].split())
        if "permission denied" in said.lower() or "not permitted" in said:
            raise StackError(f"no permission: {_missing_permission(pid)}")
    raise StackError(f"py-spy says: {said:.300}" if Path(f"/proc/{pid}").exists() else "the worker has ended")


def _thread(dumped: dict[str, Any]) -> dict[str, Any]:
    """Its innermost frame comes last, as in a traceback."""
    return {
        "thread": dumped["thread_name"] or str(dumped["thread_id"]),
        "frames": [
            {"file": frame["filename"], "line": frame["line"], "function": frame["name"]}
            for frame in reversed(dumped["frames"])
        ],
    }


def add_stacks(workers: list[dict[str, Any]], snapshot: Snapshot, older_than: float) -> None:
    """Give each worker with such a call its `stacks`, or a `stacks_error`. Raises `StackError` without py-spy."""
    py_spy, namespace = _find_py_spy(), os.stat("/proc/self/ns/pid").st_ino
    here = {lane.number for lane in snapshot.lanes if lane.pid_namespace == namespace}
    for worker in workers:
        if any(call["age_seconds"] >= older_than for call in worker["calls"]):
            try:
                if worker["lane"] not in here:
                    raise StackError("the worker is in another PID namespace; run this in its container")
                worker["stacks"] = _dump(py_spy, worker["pid"])
            except StackError as error:
                worker["stacks_error"] = str(error)


def _lines(worker: dict[str, Any]) -> Iterator[str]:
    call = worker["calls"][0]
    yield ""
    yield f"pid {worker['pid']}, in {call['resource']} for {call['age_seconds']:.3f}s:"
    if "stacks_error" in worker:
        yield f"  no stack: {worker['stacks_error']}"
    for stack in worker.get("stacks", ()):
        yield f"  thread {stack['thread']}"
        for frame in stack["frames"]:
            yield f'    File "{frame["file"]}", line {frame["line"]}, in {frame["function"]}'


def stacks_text(workers: list[dict[str, Any]], older_than: float) -> str:
    asked = [worker for worker in workers if "stacks" in worker or "stacks_error" in worker]
    lines = [line for worker in asked for line in _lines(worker)]
    return "".join(f"{printable(line)}\n" for line in lines or ["", f"no call has run for {older_than:g} s"])
