"""gunicorn's workers write, the collector serves, and a real Prometheus reads."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.support.processes import eventually
from tests.support.servers import BIN, promtool_complaints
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
    run(*pip, "install", "--no-compile", requirement, "gunicorn", cwd=tmp_path)
    shutil.copy(copy / "tests/apps/plain.py", tmp_path)
    shutil.rmtree(copy)

    servers.gunicorn("plain:app", "--workers=2", bin=bin, cwd=tmp_path).load("/orders", 100)

    collector = servers.collector(bin=bin, cwd=tmp_path)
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
