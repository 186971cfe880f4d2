"""Each file in deploy/ passes its own validator, and they fit together."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.deploy.recipes import COMPOSE, DEPLOY, compose, instructions
from tests.support.servers import BIN, cli
from tests.support.tools import ROOT, tool


def run(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def hadolint(file):
    return run(BIN / "hadolint", file)


def compose_config(file):
    return run(tool("docker-compose"), "--file", file, "config", "--format=json")


def kubernetes_validate(file):
    return run(BIN / "kubernetes-validate", "--strict", file)


@pytest.mark.parametrize(
    ("name", "validate", "word", "misspelt"),
    [
        ("Dockerfile", hadolint, "EXPOSE", "EXPOSES"),
        ("compose/compose.yaml", compose_config, "nocopy", "no_copy"),
        ("kubernetes/one-container.yaml", kubernetes_validate, "sizeLimit", "sizelimit"),
        ("kubernetes/sidecar.yaml", kubernetes_validate, "livenessProbe", "liveProbe"),
    ],
)
def test_a_file_passes_a_validator_that_notices_a_slip(tmp_path, name, validate, word, misspelt):
    result = validate(DEPLOY / name)
    assert result.returncode == 0 and "warn" not in result.stdout.lower(), result.stdout

    slipped = tmp_path / Path(name).name
    slipped.write_text((DEPLOY / name).read_text().replace(word, misspelt))
    assert validate(slipped).returncode


@pytest.mark.long
@pytest.mark.endurance
def test_what_the_image_copies_is_enough_to_build_forkmeter(tmp_path):
    for *sources, target in map(str.split, instructions("COPY")):
        for source in [] if sources[0].startswith("--from") else sources:
            (shutil.copytree if (ROOT / source).is_dir() else shutil.copy)(ROOT / source, tmp_path / target)

    result = run(BIN / "pip", "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path / "dist", tmp_path)

    assert result.returncode == 0, result.stdout


@pytest.fixture
def seen_by(tmp_path):
    """The root of a service's files, with its volumes as the service `files` leaves them."""
    services = json.loads(compose_config(COMPOSE).stdout)["services"]
    *command, folder = services["files"]["command"]
    assert cli(*command[1:], f"{tmp_path}{folder}").returncode == 0
    volumes = {each["source"]: f"{tmp_path}{each['target']}" for each in services["files"]["volumes"]}

    def seen_by(service):
        for each in services[service]["volumes"]:
            target = Path(f"{tmp_path}/{service}{each['target']}")
            target.parent.mkdir(parents=True, exist_ok=True)
            if each["type"] == "bind":
                shutil.copy(each["source"], target)
            elif each["source"] in volumes:
                shutil.copytree(volumes[each["source"]], target)
        return tmp_path / service

    return seen_by


def test_prometheus_loads_every_shipped_rule_and_scrapes_the_collector(seen_by):
    folder = seen_by("prometheus") / "etc/prometheus"

    result = run(tool("promtool"), "check", "config", folder / "prometheus.yml")

    assert result.returncode == 0, result.stdout
    ours, shipped = (
        yaml.safe_load((each / "prometheus.yml").read_text()) for each in (folder, folder / "forkmeter")
    )
    assert ours["rule_files"] == [f"forkmeter/{each}" for each in shipped["rule_files"]]
    (job,) = ours["scrape_configs"]
    assert job["job_name"] == shipped["scrape_configs"][0]["job_name"]
    host, port = job["static_configs"][0]["targets"][0].split(":")
    assert f"0.0.0.0:{port}" in compose()["services"][host]["command"]


def test_grafanas_provisioning_leads_to_the_dashboard(seen_by):
    root = seen_by("grafana")

    (provisioning,) = root.glob("etc/grafana/provisioning/dashboards/*.yml")

    (provider,) = yaml.safe_load(provisioning.read_text())["providers"]
    assert Path(f"{root}{provider['options']['path']}/forkmeter.json").exists()
