"""Documents per second through real RabbitMQ, Cassandra and OpenSearch, which share this machine."""

import random
import tempfile
import time
from contextlib import closing
from pathlib import Path

from forkmeter_exporter._history import messages
from forkmeter_exporter._history.target import Target
from tests.fleet.servers import Fleet, is_installed, running_fleet
from tests.support.history import NOON, document, total
from tests.support.processes import eventually
from tests.support.servers import BIN, Servers

DOCUMENTS = 20_000


def per_second(fleet: Fleet, consumers: int) -> float:
    """From the first thousand of a backlog being indexed to the last, so that starting is left out."""
    chance = random.Random(1)
    counts = [{second: chance.randint(1, 50) for second in range(60)} for _ in range(100)]
    documents = [
        document(f"/route/{n % 2000}", counts[n % 100], start=NOON + n // 2000 * 60) for n in range(DOCUMENTS)
    ]
    with tempfile.TemporaryDirectory() as directory, Servers(Path(directory)) as servers:
        target = str(fleet.new_target(Path(directory, "fleet.toml")))
        with closing(Target(target).queue()) as queue:
            for at in range(0, DOCUMENTS, 500):
                queue.publish(messages.SOURCES, list(map(messages.source, documents[at : at + 500])))
        command = [BIN / "forkmeter", "history", "consume", "--history", target, "--listen=127.0.0.1:0"]
        running = [servers.start(*command) for _ in range(consumers)]
        for each in running:
            each.port = int(each.wait_for(r"http://127.0.0.1:(\d+)")[1])

        def reach(count: int) -> tuple[float, float]:
            while (
                done := sum(e.scrape().total("history_documents_total", outcome="indexed") for e in running)
            ) < count:
                time.sleep(0.2)
            return done, time.monotonic()

        (first, began), (last, ended) = reach(1000), reach(DOCUMENTS)
        eventually(lambda: total(target), sum(sum(each.seconds.calls) for each in documents))
    return (last - first) / (ended - began)


if __name__ == "__main__":
    print("History on a fleet's servers", flush=True)
    if is_installed():
        with running_fleet() as fleet:
            per_second(fleet, 1)  # for the servers' compilers
            rates = [per_second(fleet, consumers) for consumers in (1, 2, 2, 1)]
        one, two = (rates[0] + rates[3]) / 2, (rates[1] + rates[2]) / 2
        print(f"    {one:.0f} documents a second with one consumer, and {two:.0f} with two")
    else:
        print("    not measured: tests/fleet/install fetches the servers")
