"""Being down, and backlogs that cannot be read, as each view tells them."""

import errno
import os
import socket
import sys

import pytest

import forkmeter
from forkmeter._serving import roles
from forkmeter_collector import _backlog
from forkmeter_collector._reader import Reader
from forkmeter_exporter._reports.doctor import examine_app
from tests.support.metrics import client, scrape
from tests.support.processes import NOBODY, become
from tests.support.servers import cli
from tests.support.tools import need_root, tool

_kept = []


def call(inbound):
    forkmeter.entry("job", inbound=inbound).exit()


def listen(address, family=socket.AF_INET, clients=0):
    """As a server that forkmeter does not know, and so finds with its first inbound call."""
    _kept.append(door := socket.socket(family))
    door.bind(address)
    door.listen(9)
    for _ in range(clients):
        _kept.append(socket.socket(family))
        _kept[-1].connect(door.getsockname())
    call(True)
    return door.getsockname()


def test_every_view_says_that_a_server_with_no_worker_is_down(name, children):
    worker = children.fork()
    worker.run(call, True)
    assert scrape(name).by("application", "down") == {name: 0}
    assert client(name).get("/page/status").json["apps"][0]["state"]["states"] == ["fine"]

    worker.kill()

    assert scrape(name).total("down") == 1
    assert client(name).get("/page/status").json["apps"][0]["state"]["states"] == ["down"]
    assert f"{name}: DOWN, 0 workers" in cli("top", "--once", "--interval=0.1").stdout
    assert [each.fact for each in examine_app(name)[1] if each.cure] == [
        f"app {name} is down: no live worker serves it"
    ]


def test_a_script_counts_as_a_worker_while_it_runs_and_is_not_down_afterwards(name, children):
    script = children.fork()
    script.run(call, False)
    assert scrape(name).total("workers") == 1

    script.kill()

    assert scrape(name).by("application", "down") == {name: 0}


def test_a_script_does_not_keep_a_server_up(name, children):
    worker, script = children.fork(), children.fork()
    worker.run(roles.take, roles.WORKER)
    script.run(call, False)
    assert scrape(name).total("down") == 0

    worker.kill()

    assert scrape(name).total("down") == 1


def test_a_fork_does_not_inherit_its_parents_role(name, children):
    call(False)
    roles.take(roles.MASTER)
    assert scrape(name).total("workers") == 0

    children.fork().run(call, False)

    assert scrape(name).total("workers") == 1


def test_role_and_sockets_follow_a_worker_into_a_new_segment(name, children):
    worker = children.fork()
    port = worker.run(listen, ("127.0.0.1", 0), socket.AF_INET, 2)[1]
    worker.run(roles.take, roles.WORKER)

    assert cli("reset").returncode == 0
    worker.run(call, False)

    assert scrape(name).by("socket", "listen_backlog") == {f"127.0.0.1:{port}": 2}
    assert scrape(name).total("down") == 0


def test_an_abstract_name_with_odd_bytes_is_a_valid_label(name, children):
    children.fork().run(listen, b"\0" + name.encode() + b'"\xff', socket.AF_UNIX, 1)

    assert scrape(name).by("socket", "listen_backlog") == {f'unix:@{name}"\\xff': 1}


def test_ipv6(name, children):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this host has no IPv6 loopback")
    port = children.fork().run(listen, ("::1", 0), socket.AF_INET6, 4)[1]

    assert scrape(name).by("socket", "listen_backlog") == {f"[::1]:{port}": 4}


def test_a_closed_socket_is_neither_served_nor_a_fault(name, children):
    worker = children.fork()
    worker.run(listen, ("127.0.0.1", 0))
    worker.run(lambda: sys.modules[__name__]._kept.pop().close())

    assert not scrape(name).matching("listen_backlog")
    assert client(name).get("/healthz").text == "ok\n"


def test_another_user_with_no_privilege_reads_the_backlog(name, children, monkeypatch):
    need_root()
    monkeypatch.setenv("FORKMETER_GROUP", str(NOBODY))
    port = children.fork().run(listen, ("127.0.0.1", 0), socket.AF_INET, 3)[1]
    collector = children.fork()
    collector.run(become, NOBODY)

    backlog = collector.run(lambda: _backlog.Kernel().backlog(Reader(name).listening()))

    assert backlog == ([(f"127.0.0.1:{port}", 3, 9)], None)


def test_another_network_namespace_gives_no_figure_and_a_reason(name, servers):
    need_root()
    code = (
        "import socket, time, forkmeter; door = socket.create_server(('', 0)); "
        "forkmeter.entry('a', inbound=True).exit(); print('up', flush=True); time.sleep(600)"
    )
    servers.start(tool("unshare"), "--net", sys.executable, "-c", code).wait_for("up")

    assert not scrape(name).matching("listen_backlog")
    assert [each.fact for each in examine_app(name)[1] if each.cure] == [
        f"cannot read the listen backlog of app {name}: its workers listen in another network namespace"
    ]


def test_doctor_passes_on_what_only_the_collector_cannot_read(name, children, servers):
    children.fork().run(listen, ("127.0.0.1", 0))
    # It stands in for systemd's RestrictAddressFamilies=, under which socket() fails so.
    code = f"""if True:
        import sys
        def refuse(event, arguments):
            if event == "socket.__new__" and arguments[1] == {socket.AF_NETLINK.value}:
                raise OSError({errno.EAFNOSUPPORT}, {os.strerror(errno.EAFNOSUPPORT)!r})
        sys.addaudithook(refuse)
        import runpy
        sys.argv[:2] = ["forkmeter"]
        runpy.run_module("forkmeter_exporter", run_name="__main__")
    """
    collector = servers.collector(prefix=[sys.executable, "-c", code])

    assert not collector.scrape().matching("listen_backlog")
    said = cli("doctor", f"--listen=127.0.0.1:{collector.port}").stdout
    assert f"the collector cannot read the listen backlog of app {name}: the kernel's sock_diag" in said
    assert "AF_NETLINK" in said
