"""What the embedded pipeline costs, in CPU and on disk, for series that are busy in every second."""

import random
import sqlite3
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import psutil

import forkmeter.testing
from benchmarks.processes import start
from forkmeter_collector._documents import MINUTE
from tests.support.history import total
from tests.support.processes import eventually
from tests.support.servers import Servers

SERIES = 2000
MINUTES = 2
PATTERNS = '[[pattern]]\nresource = "/route/*"\nteam = "shop"\nprice_per_call = 0.0001\n'


def keep_busy() -> None:
    """Counts, errors, durations and bytes all vary, so that they compress no better than real ones."""
    chance = random.Random(1)
    while True:
        calls = [
            forkmeter.entry(
                f"/route/{number // 4}",
                origin=f"caller{number % 4}",
                request_code="GET",
                count=chance.randint(1, 50),
                detached=True,
            )
            for number in range(SERIES)
        ]
        chance.shuffle(calls)
        time.sleep(0.02)
        for call in calls:
            call.add_traffic(received=chance.randrange(1000), sent=chance.randrange(100_000))
            if chance.random() < 0.01:
                call.fail()
            call.exit()
        time.sleep(0.4)


def bytes_per_document(path: Path, first: int, end: int) -> float:
    """What the whole minutes take in the source log and the index, with those tables' own indexes."""
    with closing(sqlite3.connect(path)) as database:

        def size() -> int:
            database.execute("VACUUM")
            return int(
                database.execute(
                    "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
                ).fetchone()[0]
            )

        before = size()
        with database:
            for table in ("sources", "documents"):
                count = database.execute(
                    f"DELETE FROM {table} WHERE start >= ? AND start < ?", (first, end)
                ).rowcount
        return (before - size()) / count


if __name__ == "__main__":
    with (
        forkmeter.testing.App(real_clock=True) as app,
        tempfile.TemporaryDirectory() as directory,
        Servers(Path(directory)) as servers,
    ):
        file, rates = Path(directory, "history.db"), Path(directory, "rates.toml")
        rates.write_text(PATTERNS)
        collector = servers.collector("--app", app.name, "--history", file, "--rates", rates)
        process = psutil.Process(collector.process.pid)
        with ExitStack() as load:
            start(load, keep_busy)
            eventually(lambda: total(str(file)))
            began, before, lags = time.time(), sum(process.cpu_times()[:2]), []
            while time.time() < began + MINUTES * MINUTE:
                time.sleep(1)
                lags.append(app.figures().calls - total(str(file)))
            cpu = (sum(process.cpu_times()[:2]) - before) / (ended := time.time() - began)
            per_second = app.figures().calls / ended
        eventually(lambda: total(str(file)), app.figures().calls)
        resident = process.memory_info().rss
        collector.kill()
        first = int(began) + -int(began) % MINUTE
        per_day = bytes_per_document(file, first, first + (MINUTES - 1) * MINUTE) * 24 * 60
    print(f"Embedded history of {SERIES} busy series, for {MINUTES} minutes")
    print(
        f"    {cpu:.1%} of a core (target 25%: {'met' if cpu < 0.25 else 'MISSED'}), {resident / 1e6:.0f} MB resident"
    )
    print(
        f"    at most {max(lags) / per_second:.0f} s behind, and exact; {per_day / 1e6:.2f} MB per series and day"
    )
