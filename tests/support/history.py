"""Documents to send, files and disks to keep them on, and reading them back."""

import ctypes
import gzip
import json
import os
import random
import sqlite3
import subprocess
import time
import zlib
from contextlib import closing
from itertools import product
from pathlib import Path

import msgspec

from forkmeter_collector._documents import Document, Seconds
from forkmeter_exporter._history import query
from forkmeter_exporter._history.database import Database
from forkmeter_exporter._history.documents import LABELS, HistoryError, pack
from forkmeter_exporter._history.storage import compaction
from forkmeter_exporter._history.target import Target
from tests.support.servers import cli
from tests.support.tools import ROOT, need_root, tool

# Within the default retention, and with a whole day on either side of it in the past.
NOON = (int(time.time()) // 86_400 - 3) * 86_400 + 43_200
EVER = (0, 2**33)


def document(resource="a", calls=None, *, start=NOON, version=1, received=0, sent=0, **labels):
    """`calls` has a count for some seconds of the minute. Each call takes a millisecond."""
    counts = [({0: 1} if calls is None else calls).get(second, 0) for second in range(60)]
    labels = {"host": "web1", "app": "shop", "inbound": True, "origin": "", "request_code": ""} | labels
    return Document(
        id=f"{start}-{zlib.crc32(repr((resource, labels)).encode()):x}",
        last_published=version,
        start=start,
        resource=resource,
        seconds=Seconds(counts, [0] * 60, counts, [0] * 60, [1000 * count for count in counts]),
        received=received,
        sent=sent,
        **labels,
    )


def ask(index, *by, between=EVER, **labels):
    return query.answer(index, query.Question(*between, labels, by))


def total(target, figure="calls", **labels):
    """`None` while the index cannot answer."""
    try:
        with closing(Target(target).index()) as index:
            return sum(row[figure] for row in ask(index, **labels))
    except HistoryError:
        return None


def history(command, target, *arguments):
    result = cli("history", command, "--history", target, *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


def varied(minutes, series, *, start=NOON, seed=1):
    """Documents of busy series, a minute after another, whose counts compress no better than real ones."""
    chance, documents = random.Random(seed), []
    for minute, number in product(range(minutes), range(series)):
        calls = {second: chance.randint(1, 50) for second in range(60)}
        each = document(f"r{number}", calls, start=start + 60 * minute, sent=chance.randrange(10**8))
        each.seconds.microseconds = [count * chance.randrange(20_000, 22_000) for count in calls.values()]
        documents.append(each)
    return documents


def calls_in(documents):
    return sum(sum(each.seconds.calls) for each in documents)


def compact(file):
    """All that the collector would do in time."""
    with closing(Database(Path(file))) as database:
        while compaction.step(database, now=float("inf")):
            pass


def write_first_format(file, logged=(), indexed=()):
    """The first release's sample file, with these documents in place of its own."""
    Path(file).write_bytes(gzip.decompress((ROOT / "tests/release/stored/0.1.0/history.db.gz").read_bytes()))
    with closing(sqlite3.connect(file)) as connection, connection:
        for table in ("ledgers", "spool", "messages", "sources", "documents"):
            connection.execute(f"DELETE FROM {table}")
        for each in logged:
            row = (each.id, each.start, each.last_published, pack(each))
            connection.execute("INSERT INTO sources VALUES (?, ?, ?, ?)", row)
        for each in indexed:
            names = [getattr(each.document, name) for name in ("id", "start", "last_published", *LABELS)]
            row = (*names, *each.sums(), msgspec.json.encode(each.rate).decode(), pack(each.document.seconds))
            connection.execute(f"INSERT INTO documents VALUES ({','.join('?' * len(row))})", row)


def on_a_small_disk(children, directory, size):
    """A child for which, alone, the directory is an empty disk of that size. The disk goes with the child."""
    need_root()
    tool("unshare")

    def mount():
        assert ctypes.CDLL(None).unshare(0x20000) == 0  # CLONE_NEWNS
        subprocess.run(["mount", "--make-rprivate", "/"], check=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", directory], check=True)

    directory.mkdir()
    (child := children.fork()).run(mount)
    return child


def fill(directory, leave=0):
    """Take the rest of a small disk, as another program would. Returns the file that does."""
    disk, filler = os.statvfs(directory), directory / "filler"
    with filler.open("ab") as file:
        file.write(bytes(max(disk.f_bavail * disk.f_frsize - leave, 0)))
    return filler
