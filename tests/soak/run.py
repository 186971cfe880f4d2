"""Everything at once, for a long time: are the totals exact, and is memory flat? Run by `make soak`.

Three gunicorns record into one app. The workers of `lasting` live throughout. Those of `recycled` are
replaced all the time, and die by SIGKILL inside known calls, so its clients know every total exactly. Those
of `killed` get SIGKILL at random moments, so for each request that got no answer its client cannot know
whether the call finished.
"""

import json
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path

import psutil

import forkmeter.testing
from forkmeter._segment import files
from tests.support.history import total
from tests.support.processes import eventually
from tests.support.servers import Servers

SERVERS = {
    "lasting": ["--workers=1"],
    "recycled": ["--workers=3", "--max-requests=500"],
    "killed": ["--workers=2"],
}
MOST_GROWTH = 1.05  # from the run's second quarter to its last


class Soak:
    def __init__(self, app, servers):
        self.app, self.over = app, threading.Event()
        self.rules, self.history = servers.directory / "rules.json", servers.directory / "history.db"
        self.events, self.counters, self.sizes = Counter(), {}, []
        self.change_rules()
        self.gunicorns = {
            name: servers.gunicorn("tests.soak.app:app", "--preload", *options)
            for name, options in SERVERS.items()
        }
        self.collector = servers.collector(
            "--app", app.name, "--rules", self.rules, "--history", self.history
        )

    def every(self, seconds, job):
        try:
            while not self.over.wait(seconds):
                job()
                self.events[job.__name__] += 1
        finally:
            self.over.set()

    def client(self, server, action, pause=0):
        """How often each path got each status, or `None` for no answer."""
        path, answers = f"/{server}/{action}", Counter()
        while not self.over.wait(pause):
            try:
                answers[path, self.gunicorns[server].request(path).status] += 1
            except (ConnectionError, HTTPException):
                answers[path, None] += 1
        return answers

    def kill(self):
        with suppress(IndexError, psutil.NoSuchProcess):
            random.choice(self.gunicorns["killed"].workers()).kill()

    def change_rules(self):
        flow = [
            {"resource": "/recycled/limited", "count": random.randint(1, 300), "grade": random.randint(0, 1)}
        ]
        degrade = [
            {"resource": "/lasting/orders", "grade": 2, "count": random.randint(1, 9), "timeWindow": 1}
        ]
        (draft := self.rules.with_suffix(".new")).write_text(json.dumps({"flow": flow, "degrade": degrade}))
        draft.replace(self.rules)

    def scrape(self):
        for name, labels, value, *_ in self.collector.scrape().samples:
            if name.endswith(("_total", "_count", "_bucket")) and "lane" not in labels:
                key = name, *sorted(labels.items())
                assert value >= self.counters.get(key, 0), f"{key} fell from {self.counters[key]} to {value}"
                self.counters[key] = value
        self.collector.get("/tree")
        self.collector.get("/history?since=1m")

    def weigh(self):
        collector, [worker] = psutil.Process(self.collector.process.pid), self.gunicorns["lasting"].workers()
        self.sizes.append(
            {
                "segment bytes": files.map_for_reading(self.app.name).used,
                "collector resident bytes": collector.memory_info().rss,
                "lasting worker resident bytes": worker.memory_info().rss,
                "lasting worker descriptors": worker.num_fds(),
            }
        )

    def run(self, seconds):
        loads = [(name, "orders") for name in SERVERS] + [("recycled", "limited"), ("recycled", "die", 1)]
        with ThreadPoolExecutor(16) as pool:
            clients = [pool.submit(self.client, *load) for load in loads]
            chores = [
                pool.submit(self.every, pause, job)
                for pause, job in (
                    (0.5, self.kill),
                    (1, self.change_rules),
                    (1, self.scrape),
                    (0.5, self.weigh),
                )
            ]
            try:
                self.over.wait(seconds)
            finally:
                self.over.set()
        for chore in chores:
            chore.result()
        return sum((client.result() for client in clients), Counter())


def totals(soak, answers):
    """Each figure, with the least and the most that it may be."""
    eventually(lambda: soak.collector.scrape().total("in_flight"), 0)
    scrape = soak.collector.scrape()
    orders = {each.labels["path"]: each.value for each in scrape.samples if each.name == "orders_total"}
    for path in sorted({path for path, status in answers if status == 200}):
        least = answers[path, 200]
        most = least + (answers[path, None] if path.startswith("/killed/") else 0)
        yield f"{path} calls", scrape.total("calls_total", resource=path), least, most
        yield f"{path} inner calls", scrape.total("calls_total", resource=f"{path}.query"), least, most
        yield f"{path} own counter", orders[path], least, most
    refused, died = answers["/recycled/limited", 429], answers["/recycled/die", None]
    yield "refused", scrape.total("blocked_total"), refused, refused
    yield "abandoned at known points", scrape.total("abandoned_total", resource="/recycled/die"), died, died
    yield "errors", scrape.total("errors_total"), 0, 0

    calls = scrape.total("calls_total")
    with suppress(AssertionError):
        eventually(lambda: total(str(soak.history)), calls)
    yield "calls in history", total(str(soak.history)), calls, calls
    yield "refusals in history", total(str(soak.history), "blocked"), refused, refused


def memory(soak):
    quarter = len(soak.sizes) // 4
    for name in soak.sizes[0]:
        early, late = (
            max(each[name] for each in soak.sizes[n * quarter : (n + 1) * quarter]) for n in (1, 3)
        )
        yield f"{name} (earlier {early})", late, 0, int(early * MOST_GROWTH)


def main(seconds):
    with (
        forkmeter.testing.App(real_clock=True) as app,
        tempfile.TemporaryDirectory() as directory,
        Servers(Path(directory)) as servers,
    ):
        soak, began = Soak(app, servers), time.monotonic()
        answers = soak.run(seconds)
        workers = sum(each.log.count("Booting worker") for each in soak.gunicorns.values())
        print(
            f"{time.monotonic() - began:.0f} s, {answers.total()} requests, {workers} workers, {dict(soak.events)}"
        )
        is_sound = True
        for name, value, least, most in (*totals(soak, answers), *memory(soak)):
            is_sound &= (fits := least <= value <= most)
            allowed = f"{least:.0f}" if least == most else f"{least:.0f} to {most:.0f}"
            print(f"{'ok' if fits else 'WRONG':5} {name}: {value:.0f}, for {allowed}")
    return 0 if is_sound else 1


if __name__ == "__main__":
    if (seconds := float(sys.argv[1])) < 10:
        sys.exit("a soak takes at least 10 seconds")
    sys.exit(main(seconds))
