"""Write a sample of each stored format, for later releases to open: `python -m tests.release.record FOLDER`."""

import gzip
import re
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import forkmeter.testing
from forkmeter import prometheus
from forkmeter._segment import files
from forkmeter_collector._apps import Apps
from forkmeter_exporter._history import messages, source
from forkmeter_exporter._history.consumer import Consumer
from forkmeter_exporter._history.health import Health
from forkmeter_exporter._history.rates import open_rates
from forkmeter_exporter._history.target import Target
from tests.support.calls import admitted, call, hold
from tests.support.history import document
from tests.support.processes import Children
from tests.support.servers import cli
from tests.support.tools import ROOT

START = 1_793_502_720
RULES = """{
  "version": 1,
  "flow": [{"resource": "limited", "count": 2}],
  "degrade": [{"resource": "fragile", "grade": 2, "count": 1, "minRequestAmount": 1, "timeWindow": 600}],
  "authority": [{"resource": "private", "limitApp": "crawler", "strategy": 1}],
  "system": [{"maxThread": 50}],
  "param": [{"resource": "hot", "paramIdx": 0, "count": 1}],
  "quota": [{"name": "daily", "resources": ["limited"], "limit": "3/day",
             "overrides": {"partner": "40/day"}, "shared": true}]
}
"""


def work(app):
    with (
        forkmeter.context("web", origin="mobile"),
        forkmeter.entry("/orders/<id>", request_code="GET", inbound=True) as entry,
        forkmeter.entry("db.query"),
    ):
        app.advance(ms=20)
        entry.add_traffic(received=5, sent=70)
        entry.response_code = 200
    admitted("limited", 3, key="ann")
    admitted("fragile", 2, fail=True)
    prometheus.Counter("orders", "Orders.", ["country"], registry=None).labels("né").inc(3, {"trace": "t"})
    prometheus.Gauge("level", "Level.", multiprocess_mode="sum", registry=None).set(7)
    prometheus.Histogram("size", "Size.", buckets=[1], registry=None).observe(0.5)
    prometheus.Info("build", "Build.", registry=None).info({"version": "1"})
    hold("killed")


def write_history(app, target, rates):
    """Leave something at every stage: in the index, the queue, the failure log, the spool and a ledger."""
    health = Health()
    with closing(target.queue()) as queue, closing(target.spool()) as spool:
        reader = source.Source(Apps([app.name]), "web1", spool, 2**30, health)

        def book(resource, publish):
            call(resource)
            app.advance(seconds=1)
            reader.step(publish)

        book("indexed", True)
        source.forward(spool, queue, health)
        queue.publish(messages.SOURCES, [b"not JSON"])
        parts = queue, target.source_log(), target.index(), open_rates(str(rates), health)
        with closing(Consumer(*parts, 1, health)) as consumer:
            consumer.step(0)
        book("queued", True)
        source.forward(spool, queue, health)
        book("spooled", True)
        book("in a ledger", False)
        call("in the ring")
        app.advance(seconds=1)
        reader.close()


def record(folder):
    folder.mkdir(parents=True)
    (folder / "rules.json").write_text(RULES)
    for page, name in (("history", "rates.toml"), ("fleet", "fleet.toml")):
        (folder / name).write_text(
            re.search(r"```toml\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.S)[1]
        )
    sent = document("sent", {0: 3}, start=START)
    (folder / "messages.jsonl").write_bytes(b"%b\n%b\n" % (messages.source(sent), messages.update(sent.id)))

    options = {"start_ms": START * 1000, "max_series": 64, "max_workers": 4}
    with forkmeter.testing.App(**options) as app, tempfile.TemporaryDirectory() as directory:
        assert cli("rules", "load", folder / "rules.json", "--app", app.name).returncode == 0
        with Children() as children:
            children.fork().run(work, app)
        history = Path(directory, "history.db")
        write_history(app, Target(str(history), create=True), folder / "rates.toml")
        for name, path in (("segment", Path(files.path_of(app.name))), ("history.db", history)):
            (folder / f"{name}.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))


if __name__ == "__main__":
    record(Path(sys.argv[1]))
