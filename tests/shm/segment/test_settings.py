import os
import stat

import pytest

import forkmeter
from forkmeter._segment import files
from tests.support.calls import call
from tests.support.metrics import scrape
from tests.support.processes import run_python


def test_nothing_is_made_before_the_first_call_and_a_later_name_rebinds(name):
    forkmeter.configure(max_series=100)
    assert name not in files.list_apps()

    spanning = forkmeter.entry("a")
    forkmeter.configure(app=f"{name}.b")
    call("a", times=2)
    spanning.exit()

    assert scrape(name, f"{name}.b").by("application") == {name: 1, f"{name}.b": 2}
    assert stat.S_IMODE(os.stat(files.path_of(name)).st_mode) == 0o600


@pytest.mark.parametrize("buckets", ["0.1,2", " 0.1, 2.0, ", "[0.1, 2]", "1e-1 2 +Inf"])
def test_settings_come_from_code_first_and_then_the_environment(name, monkeypatch, buckets):
    monkeypatch.setenv("FORKMETER_BUCKETS", buckets)
    monkeypatch.setenv("FORKMETER_MAX_SERIES", "500")
    forkmeter.configure(max_series=100)
    call("a")

    assert set(scrape(name).by("le", "call_duration_seconds_bucket")) == {"0.1", "2.0", "+Inf"}
    assert scrape(name).total("series_limit") == 100


@pytest.mark.parametrize(
    ("setting", "error"),
    [
        ({"app": "../etc"}, ValueError),
        ({"app": "x" * 65}, ValueError),
        ({"app": ""}, ValueError),
        ({"app": 1}, TypeError),
        ({"max_series": 1}, ValueError),
        ({"max_workers": "4"}, TypeError),
        ({"buckets": [2, 1]}, ValueError),
        ({"buckets": [float("nan")]}, ValueError),
        ({"buckets": range(1, 100)}, ValueError),
        ({"buckets": "1,2"}, TypeError),
        ({"group_writable": "no"}, TypeError),
    ],
    ids=str,
)
def test_a_wrong_setting_in_code_is_refused_by_name(setting, error):
    with pytest.raises(error, match=f"^{next(iter(setting))} must"):
        forkmeter.configure(**setting)


def test_a_wrong_variable_costs_one_line_and_not_the_app(name):
    result = run_python(
        "import forkmeter; [forkmeter.entry('a').exit() for _ in range(3)]",
        env={"FORKMETER_MAX_SERIES": "lots"},
    )

    assert (
        result.stderr
        == "forkmeter: ignoring FORKMETER_MAX_SERIES: max_series must be a whole number, not 'lots'\n"
    )
    assert scrape(name).total("calls_total") == 3


def test_a_worker_loads_no_dependency_and_starts_no_thread_or_process(name):
    result = run_python("""
        import sys
        before = set(sys.modules)
        import forkmeter, forkmeter.wsgi
        forkmeter.entry("a").exit()
        loaded = {module.partition(".")[0] for module in set(sys.modules) - before}
        import psutil
        me = psutil.Process()
        print(loaded - sys.stdlib_module_names - {"__mp_main__"}, me.num_threads(), me.children())
    """)

    assert (result.stdout, result.stderr) == ("{'forkmeter'} 1 []\n", "")
    assert scrape(name).total("calls_total") == 1


@pytest.mark.long
def test_an_idle_app_holds_under_a_mebibyte_and_ten_thousand_series_fit_in_dockers_64(name):
    call("resource 0", origin="origin 0")
    assert os.stat(files.path_of(name)).st_blocks * 512 < 2**20

    for number in range(10_000):
        call(f"resource {number % 100}", origin=f"origin {number // 100}")

    metrics = scrape(name)
    assert (metrics.total("series"), metrics.total("overflowed_calls_total")) == (10_000, 0)
    assert metrics.total("segment_bytes") == os.stat(files.path_of(name)).st_blocks * 512
    assert metrics.total("segment_limit_bytes") < 64 * 2**20


def test_a_test_app_holds_the_code_under_test_and_its_children_and_then_goes(name):
    with forkmeter.testing.App(start_ms=1_700_000_000_000) as app:
        forkmeter.configure(app=f"{name}.real")
        call("a")
        run_python(f"import forkmeter; forkmeter.configure(app='{name}.real'); forkmeter.entry('a').exit()")
        app.advance(seconds=1, ms=5)
        assert (app.figures("a").calls, app.now_ms) == (2, 1_700_000_001_005)
    call("a")

    assert [found for found in files.list_apps() if found.startswith((name, app.name))] == [name]
