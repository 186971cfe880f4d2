"""The Grafana and Prometheus files, judged by a real Prometheus. No Grafana draws them here."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.monitoring import expression_of, panels, promtool, written_to
from tests.support.processes import eventually
from tests.support.servers import BIN, cli
from tests.support.tools import ROOT, own_dev_shm


@pytest.fixture
def files(tmp_path):
    return written_to(tmp_path)


def test_the_shipped_dashboard_is_what_the_sdk_makes(files):
    pytest.importorskip("grafana_foundation_sdk")
    made = subprocess.run(
        [sys.executable, ROOT / "dashboard/build.py"], capture_output=True, check=True
    ).stdout

    assert made == (files / "grafana/forkmeter.json").read_bytes(), "run `make dashboard`"
    variables = json.loads(made)["templating"]["list"]
    assert [each["name"] for each in variables] == ["datasource", "application", "instance", "resource"]
    assert all(
        each["description"] and each["fieldConfig"]["defaults"]["unit"] for each in panels(files).values()
    )


def test_files_that_were_edited_are_not_overwritten_unasked(files):
    edited = files / "systemd/collector.env"
    edited.write_text("mine")

    assert ("differs" in cli("files", files).stderr, edited.read_text()) == (True, "mine")
    assert cli("files", files, "--force").returncode == 0
    assert edited.read_text() == (ROOT / "systemd/collector.env").read_text()


def test_promtool_accepts_the_files_and_each_alert_fires_and_stays_quiet(files):
    cases = Path(__file__).with_name("alert_cases.yml").read_text()
    (files / "prometheus/cases.yml").write_text(cases)
    promtool(files, "check", "config", "prometheus.yml")
    promtool(files, "test", "rules", "cases.yml")

    alerts = re.findall(r"- alert: (\w+)", (files / "prometheus/forkmeter-alerts.yml").read_text())
    assert sorted(re.findall(r"alertname: (\w+)", cases)) == sorted(alerts * 2)


@pytest.mark.long
@pytest.mark.endurance
def test_the_panels_add_up_two_hosts(files, servers):
    hosts = []
    for _ in range(2):
        demo = servers.start(*own_dev_shm(), BIN / "forkmeter", "demo", "--listen=127.0.0.1:0")
        servers.callback(demo.process.wait)
        servers.callback(demo.process.terminate)
        demo.port = int(demo.wait_for(r"metrics +http://127.0.0.1:(\d+)")[1])
        hosts.append(demo)
    prometheus, instances = servers.prometheus(*hosts), [f"127.0.0.1:{host.port}" for host in hosts]

    def ask(title, at=None, **variables):
        return prometheus.query(expression_of(panels(files)[title]["targets"][0], **variables), at)

    summed = "Requests", "Rate", "Durations", "Origins", "Traffic by request code", "Blocked", "In flight"
    eventually(lambda: [title for title in summed if not all(ask(title, instance=i) for i in instances)], [])
    eventually(lambda: len(prometheus.query("count_over_time(forkmeter_workers[1m]) > 10")), 2)
    at = time.time() - 1
    for title in summed:
        parts = [sum(ask(title, at, instance=each)) for each in instances]
        assert all(parts) and sum(ask(title, at)) == pytest.approx(sum(parts)), title
    assert ask("Workers", at) == [4, 4]
    assert [0 < share <= 1.05 for share in ask("Utilisation", at)] == [True, True]
    assert ask("Oldest call", at, resource="db.lock")[0] > 0

    # History has the same calls by another way. A scrape can fall anywhere in its second, hence the margin.
    window = f"/history?since={int(at) - 8}&until={int(at)}&by=inbound"
    eventually(lambda: all(json.loads(host.get(f"/history?since={int(at)}")) for host in hosts))
    recorded = sum(row["calls"] for host in hosts for row in json.loads(host.get(window)) if row["inbound"])
    assert sum(ask("Requests", at)) == pytest.approx(recorded / 8, rel=0.3)
