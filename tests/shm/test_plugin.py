"""The fixture `forkmeter_app`, in suites that pytest runs as it would a user's."""

import os
import re
import subprocess
import sys
import textwrap

import pytest

from forkmeter._segment import files
from tests.support.processes import DEADLINE
from tests.support.tools import ROOT

XDIST = "-p", "xdist.plugin", "-n2"


@pytest.fixture
def run_suite(tmp_path, name):
    def run_suite(code, *options, **variables):
        (tmp_path / "test_suite.py").write_text(textwrap.dedent(code))
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-p",
            "forkmeter_pytest",
            "-Werror",
            "--strict-markers",
            "-ra",
        ]
        return subprocess.run(
            [*command, *options],
            cwd=tmp_path,
            env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""} | variables,
            capture_output=True,
            text=True,
            timeout=DEADLINE,
        ).stdout

    return run_suite


def verdict(output):
    return re.search(r"= ([^=]*) in [\d.]+s", output.splitlines()[-1])[1]


FRESH = """
    import os, subprocess, sys
    from unittest import mock

    import pytest

    import forkmeter

    forkmeter.load_rules("flow", [{"resource": "pay", "count": 2}])
    pytestmark = pytest.mark.forkmeter_app(start_ms=60_000)

    @pytest.mark.parametrize("turn", range(4))
    def test_counts_limits_and_rules_start_afresh(forkmeter_app, turn):
        open(forkmeter_app.name, "x").close()
        assert forkmeter_app.now_ms == 60_000
        for _ in range(2):
            with forkmeter.entry("pay"):
                forkmeter_app.advance(ms=10)
        pytest.raises(forkmeter.Blocked, forkmeter.entry, "pay")
        forkmeter.load_rules("flow", [{"resource": "pay", "count": 0}])
        figures = forkmeter_app.figures()
        assert (figures.calls, figures.blocked, figures.seconds) == (2, 1, 0.02)

    def test_a_child_counts_here(forkmeter_app):
        code = "import forkmeter; forkmeter.configure(app='shop'); forkmeter.entry('job').exit()"
        subprocess.run([sys.executable, "-c", code], check=True)
        assert forkmeter_app.figures("job").calls == 1

    def test_so_does_a_test_with_an_empty_environment(forkmeter_app):
        with mock.patch.dict(os.environ, clear=True):
            forkmeter.entry("job").exit()
        assert forkmeter_app.figures("job").calls == 1

    @pytest.mark.forkmeter_app(start_ms=None, real_clock=True)
    def test_the_nearest_marker_wins(forkmeter_app):
        assert forkmeter_app.now_ms > 10**12
"""


def test_each_test_has_an_app_of_its_own_and_leaves_nothing(run_suite, tmp_path):
    output = run_suite(FRESH, *XDIST)

    assert verdict(output) == "7 passed", output
    names = {path.name for path in tmp_path.glob("test-*")}
    assert (len(names), names & set(files.list_apps())) == (4, set())


OWN_METRICS = """
    import functools

    import pytest
    from prometheus_client import REGISTRY, generate_latest

    from forkmeter.prometheus import Counter, Enum, Gauge, Histogram, Info

    ORDERS = Counter("orders", "", ["country"])
    FRENCH = ORDERS.labels("fr")
    BUSY = Gauge("busy", "", multiprocess_mode="livesum")
    QUEUED = Gauge("queued", "", ["queue"], multiprocess_mode="max")
    SECONDS = Histogram("seconds", "")
    BUILD = Info("build", "")
    STATE = Enum("state", "", states=["idle", "working"])
    LIMIT = Gauge("limit", "", multiprocess_mode="max")
    LIMIT.set(10)
    value = REGISTRY.get_sample_value

    @functools.cache
    def made_late():
        return Gauge("late", "", multiprocess_mode="sum")

    @pytest.mark.parametrize("turn", range(2))
    def test_what_the_import_set_stays_and_what_a_test_set_goes(forkmeter_app, turn):
        assert (value("limit"), value("late") or 0) == (10, 0)
        LIMIT.set(20)
        made_late().set(30)
        assert (value("limit"), value("late")) == (20, 30)

    @pytest.mark.parametrize("turn", range(4))
    def test_every_kind_starts_afresh(forkmeter_app, turn):
        assert (value("busy"), value("seconds_count"), value("state", {"state": "idle"})) == (0, 0, 1)
        assert not value("orders_total", {"country": "de"}) and not value("queued", {"queue": "mail"})
        assert b"version=\\"v" not in generate_latest()

        FRENCH.inc()
        ORDERS.labels("de").inc(2)
        BUSY.inc(3)
        QUEUED.labels("mail").inc(4)
        SECONDS.observe(5)
        BUILD.info({"version": f"v{turn}"})
        STATE.state("working")

        assert [value("orders_total", {"country": each}) for each in ("fr", "de")] == [1, 2]
        assert (value("busy"), value("queued", {"queue": "mail"}), value("seconds_sum")) == (3, 4, 5)
        assert b"version=\\"v" in generate_latest()
"""


@pytest.mark.parametrize("options", [(), pytest.param(XDIST, marks=pytest.mark.long)], ids=["alone", "xdist"])
def test_own_metrics_and_gauges_start_afresh(run_suite, options):
    output = run_suite(OWN_METRICS, *options)

    assert verdict(output) == "6 passed", output


def test_assertions_on_plain_prometheus_client_hold_and_other_processes_show(run_suite):
    output = run_suite("""
        import os, subprocess, sys

        import forkmeter.auto, forkmeter.testing
        from prometheus_client import CollectorRegistry, Counter, Gauge, multiprocess

        def make():
            registry = CollectorRegistry()
            return Gauge("depth", "", registry=registry), Counter("jobs", "", registry=registry), registry

        def test_alone(forkmeter_app):
            for _ in range(2):
                depth, jobs, registry = make()
                depth.inc(3), jobs.inc()
                assert [registry.get_sample_value(each) for each in ("depth", "jobs_total")] == [3, 1]
                assert registry.get_sample_value("jobs_created")

        def test_with_a_child(forkmeter_app):
            code = "import test_suite; depth, jobs, _ = test_suite.make(); depth.set(5); jobs.inc()"
            subprocess.run([sys.executable, "-c", code], check=True)
            (depth, jobs, registry), everything = make(), CollectorRegistry()
            depth.set(3), jobs.inc(), multiprocess.MultiProcessCollector(everything)
            value = registry.get_sample_value
            assert (value("depth"), value("depth", {"lane": "1"}), value("jobs_total")) == (3, 5, 2)
            assert everything.get_sample_value("depth", {"pid": str(os.getpid())}) == 3

        def test_an_app_used_directly_shows_lanes(forkmeter_app):
            with forkmeter.testing.App():
                depth, _, registry = make()
                depth.set(3)
                assert registry.get_sample_value("depth", {"lane": "0"}) == 3
    """)

    assert verdict(output) == "3 passed", output


@pytest.mark.long
def test_the_tests_in_the_manual_pass(run_suite):
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / "docs/testing.md").read_text(), re.S)
    output = run_suite("\n".join(each for each in snippets if "def test_" in each))

    assert verdict(output) == "3 passed", output


def test_a_suite_that_does_not_use_it_gets_no_forkmeter(run_suite):
    output = run_suite("""
        import sys

        def test_it():
            assert [name for name in sys.modules if name.startswith("forkmeter")] == ["forkmeter_pytest"]
    """)

    assert verdict(output) == "1 passed", output


SWITCHED_OFF = """
    import pytest

    import forkmeter

    @pytest.fixture(autouse=True)
    def shop(forkmeter_app):
        forkmeter.load_rules("flow", [{"resource": "pay", "count": 0}])
        return forkmeter_app

    def test_that_would_pass_falsely(forkmeter_app):
        assert forkmeter_app.figures().errors == 0

    def test_that_would_fail(forkmeter_app):
        pytest.raises(forkmeter.Blocked, forkmeter.entry, "pay")

    def test_that_reads_through_another_fixture(shop):
        assert shop.figures().errors == 0

    def test_that_reads_the_tree(shop):
        assert "pay" not in shop.parents()

    def test_of_something_else(shop):
        shop.advance(ms=1)
        forkmeter.entry("pay").exit()

    def test_of_a_refusal_that_does_not_name_the_fixture():
        pytest.raises(forkmeter.Blocked, forkmeter.entry, "pay")
"""


def test_switched_off_a_test_of_figures_is_skipped_and_a_failure_says_why(run_suite):
    output = run_suite(SWITCHED_OFF, FORKMETER_ENABLED="0")
    reason = "forkmeter is switched off, because FORKMETER_ENABLED is 0"

    assert verdict(output) == "1 failed, 1 passed, 4 skipped", output
    assert re.search(rf"SKIPPED .*: {reason}\n", output)
    assert f"{reason}: nothing is recorded, and no call is refused" in output
