"""Real hosts: each has its own network, /dev/shm, worker and collector, and a cable to the store's network."""

import ctypes
import os
import subprocess
import time
from urllib.request import ProxyHandler, build_opener

import forkmeter
from tests.support.metrics import Scrape
from tests.support.processes import eventually
from tests.support.tools import own_dev_shm, tool

PASSWORD = "open-sesame"


def _move_into(pid):
    for kind in ("net", "mnt"):
        with open(f"/proc/{pid}/ns/{kind}") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0


def _get(port, path):
    return build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}{path}").read().decode()


def load(rules):
    for kind, its_rules in rules.items():
        assert not forkmeter.load_rules(kind, its_rules)


def call(resource, key=None):
    try:
        with forkmeter.entry(resource, key=key):
            return True
    except forkmeter.Blocked:
        return False


def press(resource, rate, start, seconds):
    """The times of the calls that were admitted. A rate of `None` is flat out."""
    admitted, asked = [], 0
    while (now := time.monotonic()) < start + seconds:
        if now < start or (rate is not None and asked >= (now - start) * rate):
            time.sleep(0.001)
            continue
        asked += 1
        if call(resource):
            admitted.append(now)
    return admitted


class Network:
    def __init__(self, servers):
        # Both namespaces, and the cables in them, end with this process.
        holder = servers.start(
            *own_dev_shm(), tool("unshare"), "--net", "sh", "-c", "echo made; exec sleep 1000"
        )
        holder.wait_for("made")
        self.pid = holder.process.pid
        self.prefix = [tool("nsenter"), f"--target={self.pid}", "--net", "--mount"]
        self.ip("link set lo up")

    def ip(self, *lines):
        subprocess.run(
            [*self.prefix, tool("ip"), "-batch", "-"], input="\n".join(lines), text=True, check=True
        )


class Host:
    def __init__(self, servers, children, hub, number, rules):
        self._servers, self._hub, self._number = servers, hub, number
        self.network = Network(servers)
        hub.ip(
            f"link add host{number} type veth peer name cable netns {self.network.pid}",
            f"address add 10.77.{number}.1/24 dev host{number}",
        )
        self.network.ip(f"address add 10.77.{number}.2/24 dev cable", "link set cable up")
        self.plug_in()
        self.worker = children.fork()
        self.worker.run(_move_into, self.network.pid)
        self.worker.run(load, rules)
        self.start_collector()

    def start_collector(self):
        url = f"redis://:{PASSWORD}@10.77.{self._number}.1"
        self.collector = self._servers.collector("--quota-store", url, prefix=self.network.prefix)

    def plug_in(self):
        self._hub.ip(f"link set host{self._number} up")

    def cut_off(self):
        self._hub.ip(f"link set host{self._number} down")

    def get(self, path):
        return self.worker.run(_get, self.collector.port, path)

    def scrape(self):
        return Scrape(self.get("/metrics"))

    def sees(self):
        """How many hosts are active, and how many silent."""
        by_state = self.scrape().by("state", "quota_hosts")
        return by_state.get("active"), by_state.get("silent")


class Fleet:
    """$QUOTA_STORE_SERVER can name another program than redis-server, such as valkey-server."""

    def __init__(self, servers, children, rules):
        self._servers, self._hub = servers, Network(servers)
        self.start_store()
        self.hosts = [Host(servers, children, self._hub, number, rules) for number in range(3)]
        self.wait_until_whole()

    def start_store(self):
        program = tool(os.environ.get("QUOTA_STORE_SERVER", "redis-server"))
        settings = ["--save", "", "--requirepass", PASSWORD, "--dir", self._servers.directory]
        self.store = self._servers.start(*self._hub.prefix, program, *settings)
        self.store.wait_for("Ready to accept")

    def wait_until_whole(self):
        eventually(lambda: [host.sees() for host in self.hosts], [(3, 0)] * 3)

    def press(self, resource, rates, seconds, after=0):
        """How many calls each host admits in `seconds`, once the same load has run for `after`."""
        start = time.monotonic() + 0.05
        for host, rate in zip(self.hosts, rates, strict=True):
            host.worker.begin(press, resource, rate, start, after + seconds)
        return [sum(at >= start + after for at in host.worker.result()) for host in self.hosts]
