"""Subinterpreters that begin and end. tests/servers has two that serve side by side."""

import sys
import sysconfig

import pytest

from tests.support.metrics import scrape
from tests.support.processes import run_python

needs_a_shared_gil = pytest.mark.skipif(
    bool(sysconfig.get_config_var("Py_GIL_DISABLED")), reason="needs a build with a GIL"
)


@needs_a_shared_gil
@pytest.mark.parametrize("main_first", [False, True])
def test_an_interpreter_that_ends_lets_go_of_its_segment_and_its_rules(name, main_first):
    pytest.importorskip("_testcapi")
    guest = f"""if True:
        import forkmeter
        forkmeter.configure(app="{name}-guest")
        forkmeter.entry("closed").exit()
        forkmeter.load_rules("flow", [{{"resource": "closed", "count": 0}}])
        left_open = forkmeter.entry("left open")
    """
    result = run_python(f"""
        import _testcapi, os, pathlib
        if {main_first}:
            import forkmeter
            forkmeter.entry("main").exit()
        before = os.listdir("/proc/self/fd")
        for _ in range(3):
            assert _testcapi.run_in_subinterp({guest!r}) == 0
        assert os.listdir("/proc/self/fd") == before
        assert "{name}-guest" not in pathlib.Path("/proc/self/maps").read_text()
        import forkmeter
        forkmeter.entry("main").exit()
    """)

    guests = scrape(f"{name}-guest")
    assert (result.stderr, scrape(name).by("resource")) == ("", {"main": 1 + main_first})
    assert guests.total("calls_total", resource="closed") == 3
    assert guests.total("abandoned_total", resource="left open") == 3


@needs_a_shared_gil
def test_the_main_interpreter_counts_to_its_very_end_after_another_has_run(name):
    pytest.importorskip("_testcapi")
    result = run_python("""
        import _testcapi, forkmeter
        class Late:
            def __del__(self, entry=forkmeter.entry):
                entry("late").exit()
        late = Late()
        forkmeter.entry("early").exit()
        _testcapi.run_in_subinterp("import forkmeter")
    """)

    assert (result.stderr, scrape(name).by("resource")) == ("", {"early": 1, "late": 1})


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs Python 3.12")
def test_an_interpreter_with_its_own_gil_is_refused(name):
    module = "_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters"
    guest = "try: import forkmeter\nexcept ImportError as error: print(error, flush=True)"
    result = run_python(f"""
        import forkmeter, {module} as interpreters
        interpreters.run_string(other := interpreters.create(), {guest!r})
        interpreters.destroy(other)
        forkmeter.entry("main").exit()
    """)

    assert result.stdout == "module forkmeter._native does not support loading in subinterpreters\n"
    assert scrape(name).by("resource") == {"main": 1}
