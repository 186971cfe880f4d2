"""`collect --quota-store` on one machine: its settings, its life, and what it says."""

import os
import signal
import socket
import sys

import msgspec
import pytest
import redis

from forkmeter._segment import files
from forkmeter_collector._apps import Apps
from forkmeter_exporter._quota.job import Settler
from forkmeter_exporter._quota.store import Store
from tests.exporter.quota.hosts import call, load
from tests.support.clients import start_redis
from tests.support.processes import NOBODY, become, eventually
from tests.support.servers import cli, free_port
from tests.support.tools import need_root

RULES = {"quota": [{"name": "api", "resources": ["api"], "limit": "90/hour", "shared": True}]}


@pytest.fixture
def url(servers):
    return f"redis://127.0.0.1:{start_redis(servers).port}"


@pytest.fixture
def worker(name, children):
    worker = children.fork()
    worker.run(load, RULES)
    return worker


def active_hosts(collector):
    return collector.scrape().total("quota_hosts", state="active")


def members(url, name):
    with redis.Redis.from_url(url) as store:
        fleet = store.get(f"forkmeter:quota:1:{{{name}}}:fleet")
        return list(msgspec.msgpack.decode(fleet)["heard"]) if fleet else None


@pytest.mark.parametrize(
    "bad",
    [
        "localhost:6379",
        "http://:hunter2@localhost",
        "redis://",
        "redis://:hunter2@localhost:port",
        "redis://:hunter2@localhost/zero",
        "redis://:12/hunter2@localhost",
        "redis://user:1#hunter2@localhost",
        "redis://:hunter2@localhost?timeuot=1",
        "redis://:hunter2@[::1",
    ],
)
def test_a_bad_url_is_refused_and_not_shown(bad):
    with pytest.raises(ValueError, match=r"^give redis://") as refusal:
        Store(bad)

    assert "hunter2" not in str(refusal.value)


def test_the_command_stops_at_a_bad_url():
    result = cli("collect", env=os.environ | {"FORKMETER_QUOTA_STORE": "reddis://:hunter2@localhost"})

    assert result.returncode == 2
    assert "--quota-store" in result.stderr
    assert "hunter2" not in result.stderr


def test_the_extra_is_named_if_it_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)

    with pytest.raises(ValueError, match=r"forkmeter\[redis\]"):
        Store("redis://localhost")


@pytest.mark.parametrize("form", ["redis://:hunter2@127.0.0.1:{}", "redis://127.0.0.1:{}?password=hunter2"])
def test_a_wrong_password_is_told_of_and_not_shown(worker, servers, form):
    port = start_redis(servers, "--requirepass", "another").port
    collector = servers.collector("--quota-store", form.format(port))
    eventually(lambda: f"cannot settle with redis://127.0.0.1:{port}," in collector.get("/healthz"))

    assert "password" in collector.get("/healthz")
    assert "hunter2" not in collector.get("/healthz") + collector.get("/metrics") + collector.log


def test_scrapes_go_on_while_the_store_hangs(worker, servers):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        collector = servers.collector("--quota-store", f"redis://127.0.0.1:{mute.getsockname()[1]}")
        eventually(lambda: collector.scrape().total("quota_store_rounds_total", outcome="failed"))

        assert collector.scrape().total("quota_store_up") == 0
        assert collector.log.count("cannot settle") == 1


def test_two_collectors_are_one_host_and_the_second_takes_over(name, worker, servers, url):
    first = servers.collector("--quota-store", url)
    eventually(lambda: active_hosts(first), 1)
    second = servers.collector("--quota-store", url)
    assert worker.run(lambda: sum(call("api") for _ in range(20))) == 20
    eventually(lambda: first.scrape().total("quota_leases"), 1)
    assert second.scrape().total("quota_store_rounds_total") == 0

    first.kill()

    eventually(lambda: second.scrape().total("quota_leases"), 1)
    assert len(members(url, name)) == 1


def test_a_host_is_there_only_while_it_has_a_worker(name, worker, children, servers, url):
    collector = servers.collector("--quota-store", url)
    host = eventually(lambda: members(url, name))
    worker.kill()
    eventually(lambda: members(url, name), [])
    children.fork().run(load, RULES)
    eventually(lambda: members(url, name), host)

    collector.process.send_signal(signal.SIGTERM)
    assert collector.process.wait() == 0
    assert members(url, name) == host


def test_a_replaced_segment_is_one_host_still(name, worker, servers, url):
    servers.collector("--quota-store", url)
    before = eventually(lambda: members(url, name))
    files.remove(name)
    worker.run(call, "api")

    assert len(eventually(lambda: members(url, name) != before and members(url, name))) == 1


def test_run_shares_limits_and_gives_its_share_back_at_the_end(name, servers, url):
    program = f"from tests.exporter.quota.hosts import *; load({RULES}); time.sleep(1000)"
    server = servers.run(f"--app={name}", sys.executable, "-c", program, env={"FORKMETER_QUOTA_STORE": url})
    eventually(lambda: active_hosts(server.collector), 1)
    server.kill()

    eventually(lambda: members(url, name), [])


def test_it_says_how_to_let_it_write_to_the_segment(name, worker, children):
    need_root()

    def troubles():
        settler = Settler(Apps([name]), Store(f"redis://127.0.0.1:{free_port()}"))
        become(NOBODY)
        settler.start()
        return eventually(settler.troubles)

    (line,) = children.fork().run(troubles)

    assert line.startswith(f"cannot share the limits of app {name}: cannot write to /dev/shm/")
    assert "FORKMETER_GROUP_WRITABLE" in line
