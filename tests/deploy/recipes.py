"""What the files in deploy/ say."""

import json
import re

import yaml

from tests.support.tools import ROOT

DEPLOY = ROOT / "deploy"
COMPOSE = DEPLOY / "compose/compose.yaml"


def instructions(name):
    """The arguments of each such instruction of the Dockerfile."""
    return re.findall(rf"(?m)^{name} (.*)", (DEPLOY / "Dockerfile").read_text().replace("\\\n", ""))


def image_command():
    return json.loads(instructions("CMD")[-1])


def compose():
    return yaml.safe_load(COMPOSE.read_text())


def pod(name):
    deployment = next(yaml.safe_load_all((DEPLOY / f"kubernetes/{name}.yaml").read_text()))
    return deployment["spec"]["template"]["spec"]
