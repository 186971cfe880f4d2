"""Forks, pools, namespaces, users, signal handlers and finalizers."""

import os
import resource
import signal
import stat
import sys
import sysconfig

import pytest

import forkmeter.testing
from forkmeter._errors import SegmentError
from forkmeter._segment import files
from forkmeter_collector._reader import take_snapshot
from tests.support.calls import call, held, hold, release
from tests.support.metrics import scrape
from tests.support.processes import NOBODY, become, eventually, forked, run_python
from tests.support.tools import need_root, tool


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize("library", ["multiprocessing", "multiprocess"])
def test_pools_count_exactly_and_no_resource_tracker_removes_the_segment(name, library, method):
    result = run_python(f"""
        import {library}
        from tests.support.calls import call
        call("parent")
        with {library}.get_context("{method}").Pool(3, maxtasksperchild=20) as pool:
            pool.map(call, ["task"] * 100, chunksize=1)
    """)

    assert (scrape(name).by("resource"), result.stderr) == ({"parent": 1, "task": 100}, "")


@pytest.mark.endurance
@pytest.mark.long
def test_a_thousand_recycled_workers_leave_the_segment_the_size_it_was(app):
    def recycle():
        with forked(call, "a") as pid:
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)

    recycle()
    before = os.stat(files.path_of(app.name)).st_blocks
    for _ in range(1000):
        recycle()

    assert (app.figures().calls, os.stat(files.path_of(app.name)).st_blocks) == (1001, before)


def test_more_live_processes_than_max_workers_still_count_exactly(children):
    with forkmeter.testing.App(max_workers=2) as app:
        workers = [children.fork() for _ in range(6)]
        for worker in workers:
            worker.run(call, "a", 1000)
            worker.run(hold, "a")
        assert (app.figures().calls, app.figures().in_flight) == (6000, 6)

        workers[-1].run(release)
        for worker in workers:
            worker.kill()
        assert (app.figures().calls, app.figures().in_flight, app.figures().abandoned) == (6001, 0, 5)

        for _ in range(6):
            children.fork().run(call, "b")
        assert app.figures().abandoned == 5


def test_a_child_that_is_out_of_descriptors_counts_and_has_a_lane(name, children):
    def call_with_no_descriptor_to_spare():
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        call("short")
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    call("a")
    child = children.fork()
    child.run(call_with_no_descriptor_to_spare)

    assert (scrape(name).by("resource")["short"], scrape(name).total("workers")) == (1, 2)
    child.run(hold, "a")
    child.kill()
    assert (scrape(name).total("workers"), scrape(name).total("abandoned_total")) == (1, 1)


def test_a_name_configured_while_another_thread_attaches_is_the_one_used(name, monkeypatch):
    create = files.create

    def create_while_the_other_thread_runs(*arguments):
        create(*arguments)
        forkmeter.configure(app=f"{name}.b")

    monkeypatch.setattr(files, "create", create_while_the_other_thread_runs)
    call("a")

    assert scrape(name, f"{name}.b").by("application") == {f"{name}.b": 1}


def test_a_deadline_raised_by_a_signal_handler_while_attaching_reaches_the_app(name, monkeypatch):
    def interrupted(*arguments):
        raise TimeoutError("the app's own deadline")

    monkeypatch.setattr(files, "create", interrupted)
    with pytest.raises(TimeoutError):
        call("a")


def test_an_error_in_a_finalizer_late_in_shutdown_is_counted(name):
    run_python("""
        import contextvars, forkmeter
        class Late:
            def __del__(self, entry=forkmeter.entry, error=KeyError):
                try:
                    with entry("late"):
                        raise error
                except error:
                    pass
        forkmeter.entry("a").exit()
        contextvars.ContextVar("late").set(Late())
    """)

    assert scrape(name).by("resource", "errors_total") == {"a": 0, "late": 1}


def test_an_entry_inherited_over_a_fork_is_inert(app, children):
    hold("held")
    with forkmeter.entry("open"):
        child = children.fork()
        child.run(release)
        child.run(call, "in child")
        child.kill()
        assert (app.figures().calls, app.figures().in_flight, app.figures().abandoned) == (1, 2, 0)
    release()

    assert (app.figures().calls, app.parents()["in child"], held) == (3, None, [])


def test_a_lane_ends_with_its_process_though_a_child_lives_on(app, children):
    def leave_a_child():
        hold("a")
        if not (pid := os.fork()):
            signal.pause()
        return pid

    worker = children.fork()
    children.callback(os.kill, worker.run(leave_a_child), signal.SIGKILL)
    os.kill(worker.pid, signal.SIGKILL)

    eventually(lambda: app.figures().abandoned, 1)


def test_a_lane_ends_at_exec(app):
    def become_another_program():
        hold("a")
        os.execv(sys.executable, [sys.executable, "-c", "import signal; signal.pause()"])

    with forked(become_another_program):
        eventually(lambda: app.figures().abandoned, 1)


@pytest.mark.parametrize("reattach_first", [0, 100])
def test_a_daemon_that_closes_every_descriptor_counts_on_and_keeps_its_own_files(
    name, tmp_path, reattach_first
):
    run_python(f"""
        import gc, os, forkmeter
        from tests.support.calls import call
        call("a")
        os.closerange(3, 1000)
        for number in range({reattach_first}):
            call("early %d" % number)
        files = [open("{tmp_path}/%d" % number, "w") for number in range(10)]
        for number in range(100):
            call("resource %d" % number)
        gc.collect()
        for file in files:
            file.write("mine")
            file.close()
    """)

    assert {file.read_text() for file in tmp_path.iterdir()} == {"mine"}
    assert (scrape(name).total("calls_total"), scrape(name).total("overflowed_calls_total")) == (
        101 + reattach_first,
        0,
    )


@pytest.mark.parametrize("fork", ["os.fork()", "ctypes.PyDLL(None).fork()"])
def test_a_child_forked_from_a_busy_threaded_parent_records(name, fork):
    if "ctypes" in fork and sysconfig.get_config_var("Py_GIL_DISABLED"):
        pytest.skip(
            "without the GIL, nothing makes Python's own state safe across a fork that it is not told of"
        )
    run_python(f"""
        import ctypes, itertools, os, sys, threading, forkmeter
        from tests.support.calls import call
        done = False
        def busy():
            for number in itertools.takewhile(lambda _: not done, itertools.count()):
                call("busy", origin=str(number % 100))
                if number % 50 == 0:
                    forkmeter._native.detach()
        threads = [threading.Thread(target=busy) for _ in range(2 if "os" in "{fork}" else 0)]
        [thread.start() for thread in threads]
        call("parent")
        for _ in range(100):
            if not (pid := {fork}):
                call("child")
                stuck = forkmeter.entry("child")
                os._exit(0)
            assert os.waitpid(pid, 0)[1] == 0
        done = True
    """)

    metrics = scrape(name)
    assert (metrics.by("resource")["child"], metrics.by("resource", "abandoned_total")["child"]) == (100, 100)


@pytest.mark.parametrize("hook", ["attach", "report"])
def test_no_call_is_lost_when_another_thread_configures_just_as_one_has_attached(name, hook):
    run_python(f"""
        import os, threading, forkmeter
        from forkmeter._segment import attach
        from tests.support.calls import call
        def interrupted(*arguments):
            answer = attach._{hook}(*arguments)
            thread = threading.Thread(target=forkmeter.configure, kwargs={{"version": "2"}})
            thread.start()
            thread.join()
            return answer
        forkmeter._native.set_hooks({hook}=interrupted)
        call("parent")
        if not (pid := os.fork()):
            call("child")
            os._exit(0)
        os.waitpid(pid, 0)
    """)

    assert scrape(name).by("resource") == {"parent": 1, "child": 1}


def test_signal_handlers_record_at_any_moment_even_while_their_thread_attaches(name):
    result = run_python("""
        import itertools, signal, forkmeter
        from tests.support.calls import call
        handled = itertools.count()
        def handler(*_):
            call("handler")
            next(handled)
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.0003, 0.0003)
        for number in range(200):
            call("main", times=200, origin=str(number))
            forkmeter._native.detach()
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(next(handled))
    """)

    assert scrape(name).by("resource") == {"main": 40_000, "handler": int(result.stdout)}


def test_finalizers_record_inside_any_collection_and_at_shutdown(name):
    result = run_python("""
        import contextvars, gc, forkmeter
        class Garbage:
            def __init__(self):
                self.cycle = self
            def __del__(self, entry=forkmeter.entry):
                with entry("finalizer"):
                    pass
        theirs = [contextvars.ContextVar(str(number)) for number in range(40)]
        for number in range(20_000):
            gc.set_threshold(1 + number % 7)
            Garbage()
            theirs[number % 40].set(number)
            with forkmeter.entry("main"):
                assert theirs[number % 40].get() == number
        at_shutdown = Garbage()
    """)

    assert (scrape(name).by("resource"), result.stderr) == ({"main": 20_000, "finalizer": 20_001}, "")


def test_equal_pids_in_two_namespaces_are_two_workers(app, servers):
    need_root()
    code = (
        "import os, signal; from tests.support.calls import *; hold('a'); print(os.getpid()); signal.pause()"
    )
    command = [tool("unshare"), "--pid", "--fork", "--mount-proc", sys.executable, "-uc", code]
    first, second = servers.start(*command), servers.start(*command)
    assert [worker.wait_for(r"(\d+)\n")[1] for worker in (first, second)] == ["1", "1"]

    metrics = scrape(app.name)
    assert (metrics.total("workers"), metrics.total("in_flight")) == (2, 2)
    assert metrics.matching("worker_resident_memory_bytes") == []

    first.kill()
    eventually(lambda: (app.figures().in_flight, app.figures().abandoned), (1, 1))


def test_a_worker_in_another_time_namespace_keeps_the_same_time(live_app):
    need_root()
    if not os.path.exists("/proc/self/ns/time"):
        pytest.skip("this kernel has no time namespaces")
    prefix = [tool("unshare"), "--time", "--fork", "--monotonic=86400"]
    run_python("from tests.support.calls import call; call('a')", prefix=prefix)

    snapshot = take_snapshot(live_app.name)
    assert 0 <= snapshot.now_ms // 1000 - snapshot.series[0].last_second < 3600


def test_workers_that_drop_root_after_a_preload_have_lanes_of_their_own(name, children):
    need_root()
    call("preload")
    workers = [children.fork(), children.fork()]
    for worker in workers:
        worker.run(become, NOBODY)
        worker.run(hold, "a")
    assert workers[0].run(lambda: len(take_snapshot(name).lanes)) == 3

    workers[1].kill()
    assert [scrape(name).total(metric) for metric in ("workers", "in_flight", "abandoned_total")] == [2, 1, 1]


@pytest.mark.parametrize(("writable", "mode"), [(False, 0o640), (True, 0o660)])
def test_only_the_configured_group_can_read(name, children, writable, mode):
    def can_read():
        try:
            return len(take_snapshot(name).series) == 1
        except SegmentError as error:
            return str(error)

    need_root()
    forkmeter.configure(group=4242, group_writable=writable)
    worker, member, stranger = children.fork(), children.fork(), children.fork()
    worker.run(become, 4001, 4242)
    worker.run(call, "a")
    member.run(become, 4002, 4242)
    stranger.run(become, 4003)

    assert stat.S_IMODE(os.stat(files.path_of(name)).st_mode) == mode
    assert member.run(can_read) is True
    assert "Permission denied" in stranger.run(can_read)


def test_an_unknown_group_costs_a_warning_and_no_call(name, caplog):
    forkmeter.configure(group="no-such-group")
    call("a")

    assert (scrape(name).total("calls_total"), "there is no group 'no-such-group'" in caplog.text) == (
        1,
        True,
    )


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs a free-threaded build")
def test_importing_leaves_the_gil_off():
    assert run_python("import sys, forkmeter; print(sys._is_gil_enabled())").stdout == "False\n"
