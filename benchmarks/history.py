"""What the embedded pipeline costs, in CPU, writes and disk, for series that are busy in every second."""

import math
import random
import sqlite3
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import psutil

import forkmeter.testing
from benchmarks.processes import start
from forkmeter_collector._documents import MINUTE, Document, Seconds
from forkmeter_collector._durations import middle, pack
from forkmeter_exporter._history import messages
from forkmeter_exporter._history.target import Target
from tests.support.history import NOON, history, total
from tests.support.processes import eventually
from tests.support.servers import Servers

SERIES = 2000
# Whole minutes. The first ones are left out, as nothing is old enough yet to be compacted.
WARM_UP, MINUTES = 3, 2
PATTERNS = '[[pattern]]\nresource = "/route/*"\nteam = "shop"\nprice_per_call = 0.0001\n'

SIMULATED_SERIES, SIMULATED_MINUTES = 500, 20
# The least and the most calls a second that a series has on average.
LOADS = {"quiet": (0.02, 0.2), "busy": (1, 100), "very busy": (100, 1000)}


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


def bytes_in_use(path: Path) -> int:
    """Whole pages, so their unused room counts."""
    with closing(sqlite3.connect(path)) as database:
        return int(
            database.execute(
                """SELECT (page_count - freelist_count) * page_size
                FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
            ).fetchone()[0]
        )


def megabytes_a_day(path: Path, first: int, end: int, series: int) -> float:
    """For one series, from what it frees to expire these minutes in the source log and the index."""
    target, sizes = Target(str(path)), []
    for before in (first, end):
        for part in (target.source_log(), target.index()):
            with closing(part):
                part.expire(before)
        sizes.append(bytes_in_use(path))
    return (sizes[0] - sizes[1]) / series / (end - first) * 86_400 / 1e6


def real_collector(directory: Path) -> None:
    file = directory / "history.db"
    with forkmeter.testing.App(real_clock=True) as app, Servers(directory) as servers:
        collector = servers.collector("--app", app.name, "--history", file, "--rates", directory / "rates")
        process = psutil.Process(collector.process.pid)

        def counters() -> list[float]:
            io = process.io_counters()  # /proc/PID/io
            return [
                time.time(),
                sum(process.cpu_times()[:2]),
                io.write_chars,
                io.write_bytes,
                app.figures().calls,
            ]

        with ExitStack() as load:
            start(load, keep_busy)
            eventually(lambda: total(str(file)))
            first = math.ceil(time.time() / MINUTE) * MINUTE
            time.sleep(WARM_UP * MINUTE)
            before, lags = counters(), []
            while time.time() < before[0] + MINUTES * MINUTE:
                time.sleep(1)
                lags.append(app.figures().calls - total(str(file)))
            seconds, *used = (now - then for now, then in zip(counters(), before, strict=True))
        cpu, handed_over, written, calls = (each / seconds for each in used)
        eventually(lambda: total(str(file)), app.figures().calls)
        resident = process.memory_info().rss
        collector.kill()
    print(f"Embedded history of {SERIES} busy series, for {MINUTES} minutes")
    print(
        f"    {cpu:.1%} of a core (target 25%: {'met' if cpu < 0.25 else 'MISSED'}), {resident / 1e6:.0f} MB resident"
    )
    print(
        f"    {written / 1e6:.2f} MB a second to the disk (write_bytes), {handed_over / 1e6:.2f} to the kernel (wchar)"
    )
    per_day = megabytes_a_day(file, first, first + MINUTE, SERIES)
    print(f"    at most {max(lags) / calls:.0f} s behind, and exact; {per_day:.2f} MB per series and day")


def poisson(chance: random.Random, mean: float) -> int:
    if mean > 30:
        return max(round(chance.gauss(mean, math.sqrt(mean))), 0)
    count, left = 0, mean
    while (left := left - chance.expovariate(1)) > 0:
        count += 1
    return count


def simulated_durations(chance: random.Random, calls: int, mean: float) -> bytes:
    """Of about that many calls. Each bucket is drawn by itself, as there are too many calls to draw."""
    sizes = {bucket: middle(bucket) / mean for bucket in range(2, 400)}
    shares = {bucket: size * math.exp(-size) * math.log(2) / 16 for bucket, size in sizes.items()}
    return pack({bucket: poisson(chance, calls * share) for bucket, share in shares.items()})


def simulated_series(chance: random.Random, number: int, rate: float) -> list[Document]:
    """Calls come at random, and 1% fail. Their durations are exponential, with a mean from 2 to 200 ms."""
    mean, running, documents = 0.002 * 100 ** chance.random(), 0, []
    suffix, labels = chance.randbytes(10).hex(), (f"/route/{number // 4}", True, f"caller{number % 4}", "GET")
    for minute in range(NOON, NOON + SIMULATED_MINUTES * MINUTE, MINUTE):
        rows = []
        for _ in range(MINUTE):
            earlier, running, quick = (
                running,
                poisson(chance, rate * mean),
                poisson(chance, rate * (1 - mean)),
            )
            calls = earlier + quick
            microseconds = round(chance.gammavariate(calls, mean) * 1e6) if calls else 0
            rows.append((quick + running, 0, calls, min(poisson(chance, calls / 100), calls), microseconds))
        seconds = Seconds(*map(list, zip(*rows, strict=True)))
        traffic = [sum(seconds.calls) * chance.randrange(size) for size in (1000, 100_000)]
        version = (minute + MINUTE) * 1000 + 4321
        durations = simulated_durations(chance, sum(seconds.calls), mean)
        documents.append(
            Document(
                f"{minute}-{suffix}", version, minute, "web1", "shop", *labels, seconds, *traffic, durations
            )
        )
    return documents


def simulated_load(directory: Path, name: str) -> None:
    chance, (least, most), file = random.Random(1), LOADS[name], directory / f"{name}.db"
    rates = [least * (most / least) ** chance.random() for _ in range(SIMULATED_SERIES)]
    series = [simulated_series(chance, number, rate) for number, rate in enumerate(rates)]
    with closing(Target(str(file), create=True).queue()) as queue:
        for minute in zip(*series, strict=True):
            queue.publish(
                messages.SOURCES, [messages.source(each) for each in minute if any(each.seconds.calls)]
            )
    history("consume", file, "--until-empty", "--rates", directory / "rates")
    assert total(str(file)) == sum(sum(each.seconds.calls) for minutes in series for each in minutes)
    per_day = megabytes_a_day(file, NOON, NOON + SIMULATED_MINUTES * MINUTE, SIMULATED_SERIES)
    print(f"    {name}, {least} to {most} calls a second: {per_day:.2f} MB per series and day", flush=True)


if __name__ == "__main__":
    # Not /tmp, which can be a tmpfs, where nothing counts as written to a disk.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as temporary:
        Path(temporary, "rates").write_text(PATTERNS)
        real_collector(Path(temporary))
        print(f"Simulated series, {SIMULATED_SERIES} for {SIMULATED_MINUTES} minutes")
        for each in LOADS:
            simulated_load(Path(temporary), each)
