"""The snippets and links in the docs work."""

import re
import shlex
import subprocess

import click
import pytest

from forkmeter_exporter import _cli
from tests.support.processes import run_python
from tests.support.tools import ROOT, tool

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]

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


@pytest.mark.parametrize("code", list(snippets("python")))
def test_python_runs_without_a_warning(live_app, code):
    given = next((lines for start, lines in GIVEN.items() if code.startswith(start)), "")

    assert run_python(f"{given}\n{code}").stderr == ""


@pytest.mark.parametrize(
    "script", [each for each in snippets("sh") if re.search("(?m)^forkmeter ", each.values[0])]
)
def test_the_command_takes_what_the_docs_give_it(script):
    for line in re.findall("(?m)^forkmeter .*", script):
        _, *words = shlex.split(line.removesuffix(" &"), comments=True)
        command = _cli.forkmeter
        while isinstance(command, click.Group):
            command = command.commands[words.pop(0)]
        with command.make_context("forkmeter", words) as context:
            assert not context.args


@pytest.mark.parametrize("config", [each for each in snippets("yaml") if "scrape_configs" in each.values[0]])
def test_prometheus_takes_the_scrape_configurations(tmp_path, config):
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
