"""Signals are held back while a process attaches. Under gevent they must still come through afterwards."""

import textwrap

import pytest

from tests.support.processes import run_python

BEGINNING = """
    from gevent import monkey
    monkey.patch_all()
    import gevent, os, signal
    import forkmeter
    from forkmeter._segment import attach
    join = attach._join
"""
ENDING = """
    signal.signal(signal.SIGTERM, lambda *_: print("heard"))
    gevent.joinall([gevent.spawn(lambda: forkmeter.entry("a").exit()) for _ in range(2)], raise_error=True)
    os.kill(os.getpid(), signal.SIGTERM)
    gevent.sleep(0)
    print(signal.pthread_sigmask(signal.SIG_BLOCK, []))
"""


@pytest.fixture(autouse=True)
def _gevent(monkeypatch):
    pytest.importorskip("gevent")
    # greenlet copies whole stacks, with the guard bytes that ASan has put in them.
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0:replace_intrin=0")


def attach_in_two_greenlets(code):
    return run_python("".join(map(textwrap.dedent, (BEGINNING, code, ENDING)))).stdout.splitlines()


def test_no_other_greenlet_runs_while_one_waits_for_a_segment_to_be_replaced(app):
    lines = attach_in_two_greenlets("""
        tries = []
        def lose_three_tries(*arguments):
            tries.append(gevent.getcurrent())
            print(len(set(tries)))
            return len(tries) > 3 and join(*arguments)
        attach._join = lose_three_tries
    """)

    assert (lines, app.figures().calls) == (["1", "1", "1", "1", "heard", "set()"], 2)


def test_a_finalizer_that_switches_greenlets_while_attaching_leaves_no_signal_blocked(app):
    lines = attach_in_two_greenlets("""
        class Connection:
            def __del__(self):
                gevent.sleep(0)
        def join_with_garbage(*arguments):
            Connection()
            return join(*arguments)
        attach._join = join_with_garbage
    """)

    assert (lines, app.figures().calls) == (["heard", "set()"], 2)
