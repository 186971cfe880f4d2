"""`forkmeter run` leaves the command as it would be without it."""

import ast
import os
import shutil
import signal
import socket
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import forkmeter
from forkmeter._segment.settings import is_app_name
from forkmeter_exporter._run import launch, shortcut
from tests.support.processes import DEADLINE, run_python
from tests.support.servers import BIN, cli

STARTUP = str(Path(forkmeter.__file__).parent / "_auto/startup")
IS_HOOKED = "import sys; print(sum(hasattr(finder, 'meters_for_forkmeter') for finder in sys.meta_path))"
WAYS = {
    "shortcut": ["--app", "shop", "--"],
    "parsed": ["--app=shop"],
    "listening": ["--app=shop", "--listen=127.0.0.1:0"],
}
every_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


def python(code, *prefix, env=None, executable=sys.executable, **options):
    command = [*prefix, executable, "-c", code]
    environment = os.environ | (env or {})
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=DEADLINE, **options
    )


def run(*arguments):
    return [BIN / "forkmeter", "run", *arguments, "--"]


@every_way
def test_the_command_is_the_very_process_with_its_arguments_streams_and_status(way):
    script = 'read line; echo $$ "$line" "$@"; echo oops >&2; exit 7'
    command = [BIN / "forkmeter", "run", *way, "sh", "-c", script, "sh", "--", "--app", "", "-h", b"\xff"]
    with subprocess.Popen(command, stdin=-1, stdout=-1, stderr=-1) as process:
        out, err = process.communicate(b"hello\n", DEADLINE)

    assert (process.returncode, out) == (7, b"%d hello -- --app  -h \xff\n" % process.pid)
    assert err.splitlines()[-1] == b"oops"


@every_way
def test_ignored_and_blocked_signals_and_the_environment_are_as_given(way):
    def odd_signals():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])

    def seen(*prefix):
        command = [
            *prefix,
            shutil.which("grep"),
            "-ahzoP",
            r"Sig(Ign|Blk|Cgt).*|^\w+=.*",
            "/proc/self/status",
            "/proc/self/environ",
        ]
        # In this locale Python sets LC_CTYPE for itself.
        environment = {"LANG": "C", "ODD": b"\xff=1", "PYTHONPATH": "a::b"}
        found = subprocess.check_output(command, env=environment, preexec_fn=odd_signals, timeout=DEADLINE)
        return set(os.fsdecode(found).split("\0"))

    plain, ours = seen(), seen(BIN / "forkmeter", "run", *way)

    assert (plain - ours, ours - plain) == (
        {"PYTHONPATH=a::b"},
        {f"PYTHONPATH={STARTUP}:a::b", "FORKMETER_APP=shop"},
    )
    assert sum(line.startswith("Sig") for line in plain) == 3


def test_a_python_has_the_hook_and_no_other_trace():
    code = f"import sys; print(sys.path, sorted(set(sys.modules) - {{'__future__'}})); {IS_HOOKED}"
    plain, ours, nested = (python(code, *prefix).stdout.splitlines() for prefix in ([], run(), run() * 2))

    assert (plain[1], ours, nested) == ("0", [plain[0], "1"], [plain[0], "1"])


def test_the_apps_own_child_pythons_have_the_hook():
    assert (
        python(
            f"import subprocess, sys; subprocess.run([sys.executable, '-c', {IS_HOOKED!r}])", *run()
        ).stdout
        == "1\n"
    )


@pytest.mark.parametrize("theirs", ["print('theirs'); mark = 1", "import nothing_such", "1 / 0"])
def test_an_existing_sitecustomize_runs_as_it_did(tmp_path, theirs):
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nif sys.argv == ['-c']: {theirs}")
    code = f"import sys; print(sys.modules.get('sitecustomize')); {IS_HOOKED}"
    plain, ours = (python(code, *prefix, env={"PYTHONPATH": str(tmp_path)}) for prefix in ([], run()))

    assert "theirs" in plain.stdout or "Error in sitecustomize" in plain.stderr
    assert (ours.stdout, ours.stderr) == (plain.stdout.removesuffix("0\n") + "1\n", plain.stderr)


def test_a_python_without_forkmeter_runs_and_says_once_that_it_is_not_metered(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    for library in ("flask", "prometheus_client"):
        (tmp_path / f"{library}.py").write_text("")
    idle, app = (
        python(code, *run(), executable=tmp_path / "bare/bin/python", cwd=tmp_path)
        for code in ("print('ran')", "import flask, prometheus_client; print('ran')")
    )

    assert (idle.stdout, idle.stderr, app.stdout) == ("ran\n", "", "ran\n")
    [line] = app.stderr.splitlines()
    assert "bare/bin/python' (Python 3." in line and "is not metered" in line


@pytest.mark.parametrize(("file", "oldest"), [("startup/sitecustomize", 4), ("hook", 8), ("libraries", 8)])
def test_what_every_python_loads_keeps_to_old_syntax_and_evaluates_no_annotation(file, oldest):
    source = (Path(STARTUP).parent / f"{file}.py").read_text()
    nodes = ast.walk(ast.parse(source, feature_version=(3, oldest)))
    is_annotated = any(getattr(node, "annotation", None) or getattr(node, "returns", None) for node in nodes)

    assert is_annotated == ("from __future__ import annotations" in source) == (oldest == 8)


def test_switched_off_it_runs_the_command_plainly():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        prefix = run("--app=shop", f"--listen=127.0.0.1:{taken.getsockname()[1]}")
        code = "import os; print(sorted(os.environ.items()))"
        plain, *ours = (python(code, *each, env={"FORKMETER_ENABLED": "0"}) for each in ([], prefix, run()))

    assert [(each.stdout, each.stderr) for each in ours] == [(plain.stdout, "")] * 2


@pytest.mark.parametrize(("platform", "is_the_same_process"), [("darwin", True), ("win32", False)])
def test_off_linux_it_runs_the_command_plainly_and_says_so(platform, is_the_same_process):
    script = 'echo $$ "[$PYTHONPATH]"; exit 5'
    result = run_python(
        f"""
        import os, sys, click, logging, subprocess
        print(os.getpid(), flush=True)
        sys.platform = {platform!r}
        sys.modules.update(dict.fromkeys(["fcntl", "pwd", "resource"]))
        sys.argv[1:] = ["run", "--listen=127.0.0.1:0", "--", "sh", "-c", {script!r}]
        from forkmeter_exporter.__main__ import main
        main()
        """,
        env={"PYTHONPATH": ""},
        check=False,
    )

    launcher, command, path = result.stdout.split()
    [line] = result.stderr.splitlines()
    assert (result.returncode, launcher == command, path) == (5, is_the_same_process, "[]")
    assert f"switched off, because it needs Linux, and this is {platform}" in line


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ([], 2, "give a command to run"),
        (["--app", "a/b", "--", "true"], 2, "app must be 1 to 64 letters"),
        (["--listen", "8719", "--", "true"], 2, "is not HOST:PORT"),
        (["--", "no\x1bsuch"], 127, r"cannot run 'no\x1bsuch': no such command"),
        (["--", ""], 127, "cannot run '': no such command"),
        (["--", "gunicorn"], 127, f"it is not on PATH; give its whole path, {BIN}/gunicorn"),
        (["--", "./orphaned"], 127, "the interpreter in its first line is missing"),
        (["--", "./app.py"], 126, "cannot run './app.py': Permission denied"),
    ],
)
def test_a_mistake_gets_one_line_and_a_shells_status(tmp_path, arguments, status, cause):
    (tmp_path / "app.py").write_text("")
    (tmp_path / "orphaned").write_text("#!/no/such/python\n")
    (tmp_path / "orphaned").chmod(0o755)
    result = cli("run", *arguments, cwd=tmp_path, env={"PATH": str(tmp_path)})

    [line] = result.stderr.splitlines()
    assert (result.returncode, line.startswith("forkmeter: "), cause in line) == (status, True, True), line


@pytest.mark.parametrize("app", ["shop", "A-b_c.9", "a" * 64, "a" * 65, "", "a b", "é", "a\n"])
def test_the_shortcut_takes_just_the_names_that_an_app_may_have(monkeypatch, app):
    became = []
    monkeypatch.setattr(
        launch, "become", lambda command, environment: became.append(environment["FORKMETER_APP"])
    )
    shortcut.take(["run", "--app", app, "--", "true"])

    assert became == ([app] if is_app_name(app) else [])


def test_the_shortcut_imports_nothing_slow():
    said = run_python(
        "from forkmeter_exporter.__main__ import *; sys.argv[1:] = 'run', '--', 'true'; main()",
        env={"PYTHONPROFILEIMPORTTIME": "1"},
    ).stderr
    imported = {line.split("|")[-1].strip() for line in said.splitlines()}

    assert imported & {"click", "forkmeter", "forkmeter_exporter._run.launch"} == {
        "forkmeter_exporter._run.launch"
    }
