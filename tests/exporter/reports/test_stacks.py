"""`forkmeter workers --stacks`, with the real py-spy."""

import json
import time

import pytest

import forkmeter
from forkmeter_collector._reader import take_snapshot
from forkmeter_exporter._reports import stacks
from forkmeter_exporter._reports.workers import workers_json
from tests.support.metrics import client
from tests.support.processes import eventually
from tests.support.servers import cli
from tests.support.tools import need_root, tool


def stuck_in_here():
    with forkmeter.entry("/report\x1b[2J", inbound=True):
        time.sleep(600)


def stuck(app, children):
    """A worker whose call is five seconds old, beside an idle one."""
    need_root()  # or Yama would keep py-spy from its sibling
    children.fork().run(lambda: forkmeter.entry("/quick").exit())
    worker = children.fork().begin(stuck_in_here)
    eventually(lambda: app.figures().in_flight, 1)
    app.advance(ms=5000)
    return worker


def test_only_a_worker_whose_call_is_too_old_shows_its_stack(app, children):
    worker = stuck(app, children)

    answer = cli("workers", f"--app={app.name}", "--stacks")
    busy, idle = json.loads(cli("workers", f"--app={app.name}", "--stacks", "--json").stdout)

    assert answer.returncode == 0, answer
    assert f"pid {worker.pid}, in /report\\x1b[2J for 5.000s:" in answer.stdout
    assert (
        f'File "{__file__}", line {stuck_in_here.__code__.co_firstlineno + 2}, in stuck_in_here'
        in answer.stdout
    )
    assert "stuck_in_here" in [
        thread["frames"][-1]["function"] for thread in busy["stacks"] if thread["frames"]
    ]
    assert "stacks" not in idle
    assert (
        "no call has run for 6 s" in cli("workers", f"--app={app.name}", "--stacks", "--older-than=6").stdout
    )


def test_a_missing_permission_is_named(app, children):
    stuck(app, children)

    answer = cli(
        "workers", f"--app={app.name}", "--stacks", prefix=[tool("setpriv"), "--bounding-set=-sys_ptrace"]
    )

    assert answer.returncode == 1
    assert "no stack: no permission" in answer.stdout
    assert "CAP_SYS_PTRACE (--cap-add" in answer.stdout


@pytest.mark.parametrize(("scope", "said"), [(1, "ptrace_scope is 1, which"), (3, "until the next boot")])
def test_yama_is_named_where_it_is_the_cause(monkeypatch, tmp_path, children, scope, said):
    (setting := tmp_path / "ptrace_scope").write_text(f"{scope}\n")
    monkeypatch.setattr(stacks, "_YAMA", setting)
    monkeypatch.setattr(stacks, "_may_trace_all", lambda: False)

    assert said in stacks._missing_permission(children.fork().pid)


def test_without_py_spy_the_extra_is_named(app, monkeypatch):
    monkeypatch.setattr(stacks.metadata, "distributions", lambda name: [])
    monkeypatch.setenv("PATH", "")
    snapshot = take_snapshot(app.name)

    with pytest.raises(stacks.StackError, match=r"forkmeter\[stacks\]"):
        stacks.add_stacks(workers_json(snapshot), snapshot, 1)


def test_stacks_are_served_only_if_the_operator_says_so(app, children, servers):
    stuck(app, children)

    refused = client(app.name).get("/workers?stacks=true")
    collector = servers.collector(f"--app={app.name}", "--serve-stacks")

    assert (refused.status_code, "--serve-stacks" in refused.text) == (403, True)
    assert "stuck_in_here" in collector.get("/workers?stacks=true")
    assert "stuck_in_here" not in collector.get("/workers")
