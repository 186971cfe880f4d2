"""The whole pipeline as real processes, with things going wrong."""

import json
import os
import random
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import pytest

import forkmeter
from forkmeter._segment import files
from forkmeter_exporter._history import messages
from tests.support.calls import call
from tests.support.history import NOON, ask, document, history, total
from tests.support.processes import eventually
from tests.support.servers import BIN, promtool_complaints
from tests.support.tools import own_dev_shm, tool

QUICK = "--history-interval=1"


def keep_calling(until_file):
    count = 0
    while not os.path.exists(until_file):
        with forkmeter.entry(f"r{count % 50}", origin=f"o{count % 3}") as entry:
            entry.add_traffic(sent=7)
        count += 1
        time.sleep(0.001)
    return count


class Run:
    """An app under load, a collector that records it, and two consumers if the target needs them."""

    def __init__(self, target, servers, children, app):
        self.target, self._servers, self._app = target, servers, app
        self._stop = servers.directory / "stop"
        self.collector = self.start_collector()
        self.consumers = [self.start_consumer() for _ in range(2)]
        self._workers = [children.fork().begin(keep_calling, self._stop) for _ in range(2)]

    def start_collector(self):
        return self._servers.collector("--app", self._app.name, "--history", self.target, QUICK)

    def start_consumer(self):
        consumer = self._servers.start(BIN / "forkmeter", "history", "consume", "--history", self.target)
        consumer.wait_for("consuming")
        return consumer

    def progresses(self):
        before = total(self.target) or 0
        eventually(lambda: (total(self.target) or 0) > before, seconds=180)

    def ends_exact(self):
        self._stop.touch()
        made = sum(worker.result() for worker in self._workers)
        assert made == self._app.figures().calls
        eventually(lambda: (total(self.target), total(self.target, "sent")), (made, 7 * made), seconds=180)
        assert history("failures", self.target, "--json") == []
        assert self.collector.scrape().total("history_lost_calls_total") == 0


@pytest.mark.long
def test_history_is_exact_when_consumers_and_the_collector_are_killed(target, live_app, servers, children):
    run, chance = Run(target, servers, children, live_app), random.Random(7)
    for _ in range(4):
        run.progresses()
        run.consumers.pop(chance.randrange(2)).kill()
        run.collector.kill()
        run.consumers.append(run.start_consumer())
        run.collector = run.start_collector()
    run.ends_exact()


def test_consumers_killed_in_the_middle_of_a_backlog_lose_and_double_nothing(parts, target, servers):
    chance = random.Random(3)
    versions = [
        document(f"r{n}", {0: version}, version=version) for n in range(2000) for version in (1, 2, 3)
    ]
    chance.shuffle(versions)
    parts.queue.publish(messages.SOURCES, list(map(messages.source, versions)))
    parts.queue.publish(messages.UPDATES, [messages.update(each.id) for each in versions[:2000]])

    kills = 0
    while kills < 8 and (before := parts.queue.depth(messages.SOURCES)):
        consumer = servers.start(BIN / "forkmeter", "history", "consume", "--history", target)
        eventually(lambda before=before: parts.queue.depth(messages.SOURCES) < before)
        time.sleep(chance.random() / 20)  # the random instant
        consumer.kill()
        kills += 1
    history("consume", target, "--until-empty")

    assert kills >= 2
    eventually(lambda: total(target), 2000 * 3)


@pytest.mark.fleet
def test_history_is_exact_when_each_server_is_killed_and_restarted(
    fleet, live_app, servers, children, tmp_path
):
    run = Run(str(fleet.new_target(tmp_path / "fleet.toml")), servers, children, live_app)
    for server, witnesses in (
        ("rabbitmq", [run.collector]),
        ("cassandra", run.consumers),
        ("opensearch", run.consumers),
    ):
        run.progresses()
        fleet.kill(server)
        try:
            eventually(lambda s=server, w=witnesses: any(f":{fleet.ports[s]}" in each.log for each in w))
            assert run.collector.scrape().total("calls_total")
        finally:
            fleet.start(server)
    run.ends_exact()
    assert "Traceback" not in "".join(each.log for each in (run.collector, *run.consumers))


def test_new_patterns_reach_old_documents_through_reapply(parts, target, servers, tmp_path):
    rates = tmp_path / "rates.toml"
    rates.write_text("[[pattern]]\nteam = 'old'")
    consume = ["history", "consume", "--history", target, "--rates", rates, "--listen=127.0.0.1:0"]
    consumer = servers.start(BIN / "forkmeter", *consume)
    consumer.port = int(consumer.wait_for(r"metrics on http://127.0.0.1:(\d+)")[1])
    parts.queue.publish(messages.SOURCES, [messages.source(document(start=NOON + 60 * n)) for n in range(3)])

    def teams():
        return [(row["team"], row["price"]) for row in ask(parts.index, "minute", "team")]

    eventually(teams, [("old", 0)] * 3)
    rates.write_text("[[pattern]]\nteam = 'newer'\nprice_per_call = 2")
    assert history("reapply", target, f"--since={NOON + 90}") == "sent 2 updates\n"

    eventually(teams, [("old", 0), ("newer", 2), ("newer", 2)])
    eventually(lambda: consumer.scrape().total("history_documents_total", outcome="indexed"), 5)
    assert not promtool_complaints(consumer.get("/metrics"))


def test_back_ends_that_hang_delay_no_scrape_and_lose_nothing(live_app, servers, tmp_path):
    target = tmp_path / "fleet.toml"
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor() as pool:
        place = f"127.0.0.1:{silent.getsockname()[1]}"
        target.write_text(
            f'queue = "amqp://{place}"\nsource_log = "h"\nindex = "http://{place}"\nspool = "spool.db"'
        )
        collector = servers.collector("--app", live_app.name, "--history", target, QUICK)
        askers = [HTTPConnection(collector.host, collector.port) for _ in range(8)]
        answers = [
            pool.submit(lambda c: (c.request("GET", "/history?since=1h"), c.getresponse())[1], c)
            for c in askers
        ]
        call("a", 5)

        eventually(lambda: sum(answer.done() for answer in answers), 6)
        eventually(lambda: collector.scrape().total("history_spool_bytes"))
        call("b", 5)
        assert collector.scrape().total("calls_total") == 10
        assert [answer.result().status for answer in answers if answer.done()] == [503] * 6
        collector.kill()

    target.write_text('queue = "h"\nsource_log = "h"\nindex = "h"\nspool = "spool.db"')
    servers.collector("--app", live_app.name, "--history", target, QUICK)
    servers.start(BIN / "forkmeter", "history", "consume", "--history", target)
    eventually(lambda: total(str(target)), 10)


def test_a_full_disk_is_reported_and_survived(live_app, servers, children, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    prefix = own_dev_shm(setup=f"umount /dev/shm && mount -t tmpfs -o size=16m tmpfs {disk}")
    collector = servers.collector("--app", live_app.name, "--history", disk / "h.db", QUICK, prefix=prefix)
    filler = Path(f"/proc/{collector.process.pid}/root{disk}/filler")
    worker = children.fork().begin(keep_calling, tmp_path / "stop")

    def recorded():

        return sum(row["calls"] for row in json.loads(collector.get("/history?since=1h")))

    eventually(recorded)
    subprocess.run([tool("dd"), "if=/dev/zero", f"of={filler}", "bs=4k"], capture_output=True)
    eventually(lambda: "history cannot record" in collector.get("/healthz"))
    assert "the disk is full" in collector.log
    assert collector.scrape().total("history_up", job_name="record") == 0
    assert not promtool_complaints(collector.get("/metrics"))
    (tmp_path / "stop").touch()
    made = worker.result()

    filler.unlink()
    eventually(recorded, made)
    eventually(lambda: collector.get("/healthz"), "ok\n")


def test_a_collector_that_is_stopped_spools_its_last_seconds(app, servers, file):
    collector = servers.collector("--app", app.name, "--history", file, "--history-interval=60")
    eventually(lambda: collector.scrape().total("history_up", job_name="record"))
    call("a", 3)
    app.advance(seconds=1)

    collector.process.terminate()
    assert collector.process.wait(30) == 0
    os.unlink(files.path_of(app.name))

    servers.collector("--app", app.name, "--history", file)
    eventually(lambda: total(file), 3)
