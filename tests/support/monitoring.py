"""The Grafana and Prometheus files, as `forkmeter files` writes them."""

import json
import subprocess

from tests.support.servers import cli
from tests.support.tools import tool


def written_to(folder):
    assert cli("files", folder / "files").returncode == 0
    return folder / "files"


def board(files):
    return json.loads((files / "grafana/forkmeter.json").read_text())


def panels(files):
    return {panel["title"]: panel for panel in board(files)["panels"] if panel["type"] != "row"}


def expression_of(query, **variables):
    """With its variables filled in, as Grafana would."""
    expression = query["expr"]
    usual = {"application": ".*", "instance": ".*", "resource": ".*", "__rate_interval": "8s"}
    for name, value in (usual | variables).items():
        expression = expression.replace(f"${name}", value)
    return expression


def promtool(files, *arguments):
    command = [tool("promtool"), *arguments]
    result = subprocess.run(command, cwd=files / "prometheus", capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
