import os
import socket

import pytest

import forkmeter.testing
from forkmeter._segment import files
from forkmeter_exporter._address import Address
from forkmeter_exporter._reports.doctor import examine
from tests.shm.segment.test_damage import DAMAGE, set_layout
from tests.support.calls import call
from tests.support.metrics import scrape
from tests.support.processes import NOBODY, become
from tests.support.servers import cli
from tests.support.tools import need_root, own_dev_shm, tool


@pytest.fixture
def silent():
    """A port of the test's own where nothing listens."""
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        yield Address(*taken.getsockname())


def diagnose(address, **options):
    result = cli("doctor", f"--listen={address}", **options)
    assert (result.returncode, result.stderr) == (int("problem" in result.stdout), "")
    return result.stdout


def test_a_healthy_app_has_no_problem(name, servers):
    call("a")
    report = diagnose(f"127.0.0.1:{servers.collector().port}")

    assert "problem" not in report
    assert f"app {name} has 1 live workers and 1 of 120000 series" in report


@pytest.mark.parametrize(
    ("spoil", "cause", "cure"),
    [
        (lambda path: None, "no collector answers", "systemctl start forkmeter"),
        (os.unlink, "has recorded nothing yet", "send the app a request"),
        (set_layout, "has layout 99", "install the same release"),
        (DAMAGE["cut short"], "is damaged", "forkmeter reset --app"),
        (lambda path: os.chmod(path, 0o644), "open to all users", "forkmeter reset --app"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_cause_comes_with_its_cure(name, silent, spoil, cause, cure):
    call("a")
    spoil(files.path_of(name))

    problem, advice = diagnose(silent).partition(cause)[2].splitlines()[:2]
    assert cure in advice, problem


def test_an_app_that_is_switched_off(name, silent):
    call("a")
    files.map_for_control(name).switched_on = False

    assert f"problem  app {name} is switched off" in diagnose(silent)


def test_a_collector_that_was_given_a_mistyped_app(name, servers):
    call("a")
    collector = servers.collector("--app", f"{name}x")

    assert f"problem  the collector is skipping app {name}x" in diagnose(f"127.0.0.1:{collector.port}")


def test_a_segment_that_this_user_cannot_read(name, silent, children):
    need_root()
    stranger = children.fork()
    call("a")
    stranger.run(become, NOBODY)

    fact, cure = stranger.run(lambda: tuple(next(examine([name], silent, None))))
    assert ("Permission denied" in fact, "FORKMETER_GROUP" in cure) == (True, True)


def test_a_segment_that_only_the_collector_cannot_read(name, servers):
    need_root()
    call("a")
    os.chown(files.path_of(name), NOBODY, NOBODY)
    collector = servers.collector(prefix=[tool("setpriv"), "--bounding-set=-all"])

    report = diagnose(f"127.0.0.1:{collector.port}")
    assert "the collector is skipping app" in report
    assert "FORKMETER_GROUP" in report


def test_a_nearly_full_table_names_the_resource_to_blame(name, silent):
    forkmeter.configure(max_series=100)
    for number in range(85):
        call("greedy" if number < 10 else f"resource {number}", origin=str(number))

    assert "the table is nearly full, and 'greedy' has the most series (10)" in diagnose(silent)


def test_a_table_that_is_nearly_full_of_idle_series_is_no_problem(silent):
    with forkmeter.testing.App(max_series=100, retire_after=60) as app:
        for number in range(85):
            call(f"resource {number}")
        assert scrape(app.name).total("active_series") == 85
        app.advance(seconds=62)

        assert (scrape(app.name).total("series"), scrape(app.name).total("active_series")) == (85, 0)
        report = diagnose(silent, env=os.environ | {"FORKMETER_APP": app.name})
        assert (
            f"ok       app {app.name} has 1 live workers and 85 of 100 series, of which 85 are idle" in report
        )


def test_a_degraded_app_is_a_problem(name, servers):
    forkmeter.configure(max_series=16)
    for number in range(5):
        call("a", origin=str(number))

    report = diagnose(f"127.0.0.1:{servers.collector().port}")
    assert f"problem  app {name} is degraded by series_overflow" in report


def test_a_small_dev_shm_with_no_segment(silent):
    report = diagnose(silent, prefix=own_dev_shm("16m"))

    assert "problem  no app has a segment" in report
    assert "problem  /dev/shm has 16.0 MiB free" in report


@pytest.mark.parametrize(
    ("drop_in", "owner", "warned"), [("", 1234, True), ("", 999, False), ("no", 1234, False)]
)
def test_remove_ipc(name, silent, tmp_path, drop_in, owner, warned):
    call("a")
    need_root()
    os.chown(files.path_of(name), owner, owner)
    (tmp_path / "systemd/system").mkdir(parents=True)
    if drop_in:
        (tmp_path / "systemd/logind.conf.d").mkdir()
        (tmp_path / "systemd/logind.conf.d/zz.conf").write_text(
            f"# Ours\r\n[Login]\r\nRemoveIPC = {drop_in}\r\n"
        )
    booted = [tool("unshare"), "--mount", "sh", "-c", f'mount --bind {tmp_path} /run && exec "$@"', "sh"]

    assert ("RemoveIPC is on" in diagnose(silent, prefix=booted)) == warned
