"""gunicorn's workers write, the collector serves, and a real Prometheus reads."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.processes import eventually
from tests.support.servers import BIN, free_port, promtool_complaints
from tests.support.tools import ROOT, tool, unavailable


@pytest.mark.long
def test_prometheus_counts_exactly_the_twenty_thousand_requests_that_gunicorn_served(name, servers):
    collector = servers.collector()
    prometheus = servers.prometheus(collector)
    gunicorn = servers.gunicorn("tests.apps.plain:app", "--workers=4")

    assert len(set(gunicorn.load("/orders", 20_000, callers=8))) == 4

    for metric in ("calls_total", "call_duration_seconds_count"):
        query = f'sum(forkmeter_{metric}{{application="{name}",resource="/orders"}})'
        eventually(lambda query=query: prometheus.query(query), [20_000])
    assert prometheus.query("forkmeter_workers") == [4]
    assert not promtool_complaints(collector.get("/metrics"))
    assert re.search(r"\n--/orders\(t:0 .*\n---db.query\(", collector.get("/tree?type=root"))


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_the_readmes_first_example(name, servers, bin):
    """As it is written, but for the app's name and the ports."""
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    (_, start), (_, shop), *steps = blocks
    (folder := servers.directory / "readme").mkdir()
    (folder / "shop.py").write_text(shop)
    ports = free_port(), free_port()
    env = {
        "PATH": f"{bin}:{os.environ['PATH']}",
        "GUNICORN_CMD_ARGS": f"-b 127.0.0.1:{ports[0]}",
        "HOME": str(folder),
    }

    def ours(text):
        text = text.replace(":8000", f":{ports[0]}").replace(":8719", f":{ports[1]}")
        return re.sub(
            r'(?<=--app )shop|(?<=application=")shop|^shop(?= has)', f"{name}-shop", text, flags=re.M
        )

    server = servers.start("sh", "-c", ours(start.splitlines()[-1]), cwd=folder, env=env)
    server.wait_for("(?s)(?=.*Booting worker)(?=.*forkmeter: serving)")
    for (_, commands), (_, shown) in zip(steps[::2], steps[1::2], strict=True):
        printed = subprocess.check_output(
            ["sh", "-c", ours(commands)], cwd=folder, env=os.environ | env, text=True
        )
        assert printed.split() == ours(shown).split()


@pytest.mark.long
@pytest.mark.parametrize(
    "source", ["sdist", *(pytest.param(each, marks=pytest.mark.endurance) for each in ("wheel", "git"))]
)
def test_a_clean_install_runs_the_main_job(name, servers, tmp_path, source):
    git, copy, bin = tool("git"), tmp_path / "copy", tmp_path / "venv/bin"
    if not (ROOT / ".git").exists():
        unavailable("this is not a git checkout")
    for file in run(git, "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / file).exists():
            (copy / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / file, copy / file, follow_symlinks=False)
    if source != "git":
        run(sys.executable, "-m", "build", f"--{source}", cwd=copy)
        [requirement] = copy.glob("dist/*")
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for arguments in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "--message=All"]):
            run(git, *arguments, cwd=copy)
        requirement = f"git+file://{copy}"
    run(sys.executable, "-m", "venv", "--without-pip", bin.parent, cwd=tmp_path)
    pip = [sys.executable, "-m", "pip", "--python", bin / "python"]
    run(*pip, "install", "--no-compile", requirement, "gunicorn", "flask", cwd=tmp_path)
    shutil.copy(copy / "tests/apps/plain.py", tmp_path)
    shutil.rmtree(copy)

    run_the_readmes_first_example(name, servers, bin)

    servers.gunicorn("plain:app", "--workers=2", bin=bin, cwd=tmp_path).load("/orders", 100)

    collector = servers.collector("--app", name, bin=bin, cwd=tmp_path)
    assert collector.scrape().by("resource") == {"/orders": 100, "db.query": 100}
    assert all(
        collector.get(path)
        for path in ("/", "/page/page.css", "/page/screens/rules.js", "/page/uplot/uplot.js")
    )
    typed = {path.parent.name for path in bin.parent.glob("lib/*/site-packages/forkmeter*/py.typed")}
    assert typed == {"forkmeter", "forkmeter_collector", "forkmeter_exporter", "forkmeter_pytest"}
    written = run(bin / "forkmeter", "files", "out", cwd=tmp_path)
    assert written == run(BIN / "forkmeter", "files", "out", cwd=tmp_path)
    assert "out/systemd/forkmeter.service\n" in written and "out/grafana/forkmeter.json\n" in written
