"""The snippets and links in the docs work, and the examples print what the docs show."""

import re
import shlex
import subprocess
import sys

import click
import pytest

from forkmeter_exporter import _cli
from tests.support.processes import run_python
from tests.support.tools import ROOT, tool, unavailable

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]

# What a snippet that begins with this takes the reader to have already.
GIVEN = {
    "# Flask": "import flask; app = flask.Flask('shop')",
    "# FastAPI": "import fastapi; app = fastapi.FastAPI()",
    "# Django": "MIDDLEWARE = []",
    "# Any WSGI": "from wsgiref.simple_server import demo_app as app",
}


def snippets(language):
    for page in PAGES:
        for number, (indent, text) in enumerate(
            re.findall(rf"( *)```{language}\n(.*?)```", page.read_text(), re.S)
        ):
            yield pytest.param(re.sub(rf"(?m)^{indent}", "", text), id=f"{page.stem}-{number}")


# Python, and then either its output, or a `forkmeter` command that names the app and that command's output.
EXAMPLE = re.compile(
    r"```python\n([^`]*)```\n(?:(?:(?!```|\n#).)*```sh\nforkmeter ([^\n]*--app [^\n]*)\n```\n)?\n```text\n(.*?)```",
    re.S,
)


def examples():
    for page in PAGES:
        for number, parts in enumerate(EXAMPLE.findall(page.read_text())):
            yield pytest.param(*parts, id=f"{page.stem}-{number}")


def steady(output):
    """Without trailing spaces, and the tree's figures that depend on the moment."""
    return re.sub(r"(?m) +$|pq:\d.*? prq:\S+", "", output)


@pytest.mark.parametrize(("code", "command", "shown"), list(examples()))
def test_an_example_prints_what_is_shown(app, code, command, shown):
    printed = run_python(code).stdout
    if command:
        words = shlex.split(re.sub(r"--app \S+", f"--app {app.name}", command))
        printed += subprocess.check_output([sys.executable, "-m", "forkmeter_exporter", *words], text=True)

    assert steady(printed) == steady(shown)


@pytest.mark.parametrize("code", list(snippets("python")))
def test_python_runs_without_a_warning(live_app, code):
    given = next((lines for start, lines in GIVEN.items() if code.startswith(start)), "")

    assert run_python(f"{given}\n{code}").stderr == ""


@pytest.mark.parametrize(
    "script", [each for each in snippets("sh") if re.search("(?m)^forkmeter ", each.values[0])]
)
def test_the_command_takes_what_the_docs_give_it(script, monkeypatch):
    monkeypatch.setenv("FORKMETER_APP", "shop")
    for line in re.findall("(?m)^forkmeter .*", script):
        _, *words = shlex.split(re.sub(r" (&|2?> .*)$", "", line), comments=True)
        command = _cli.forkmeter
        while isinstance(command, click.Group):
            command = command.commands[words.pop(0)]
        with command.make_context("forkmeter", words) as context:
            assert not context.args


@pytest.mark.parametrize("config", [each for each in snippets("yaml") if "scrape_configs" in each.values[0]])
def test_prometheus_takes_the_scrape_configurations(tmp_path, config):
    said = subprocess.run([tool("promtool"), "--version"], capture_output=True, text=True)
    if "always_scrape_classic_histograms" in config and "version 2." in said.stdout + said.stderr:
        unavailable("this configuration is for Prometheus 3; .ci/install-tools fetches it")
    (tmp_path / "prometheus.yml").write_text(config)
    command = [tool("promtool"), "check", "config", "--syntax-only", tmp_path / "prometheus.yml"]

    assert subprocess.run(command, capture_output=True).returncode == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall("(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
