import pytest

from tests.support import tools

UNSHARE = '[ "$1" = --version ] && echo unshare from util-linux 2.38.1 && exit; echo not permitted; exit 1'


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.setattr(tools, "ROOT", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("REQUIRE_TOOLS", raising=False)

    def install(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
        return str(tmp_path / name)

    return install


@pytest.mark.parametrize(
    ("name", "script", "reason"),
    [
        ("tmux", None, "tmux is not installed"),
        ("tmux", "echo tmux 3.1c", "tmux is 3.1, and this test needs 3.2"),
        ("promtool", "echo 'promtool, version 2.9.2+ds (branch: sid)' >&2", "is 2.9.2, and"),
        ("systemd-analyze", "echo 'systemd 247 (247.3-7)'", "is 247, and"),
        ("chromium", "echo requires the snap; exit 1", "does not tell its version: requires the snap"),
        ("unshare", UNSHARE, "does not work here: not permitted"),
    ],
)
def test_a_program_that_will_not_do_skips_the_test_and_in_ci_fails_it(
    install, monkeypatch, name, script, reason
):
    if script:
        install(name, script)
    with pytest.raises(pytest.skip.Exception, match=reason):
        tools.tool(name)

    monkeypatch.setenv("REQUIRE_TOOLS", "1")
    with pytest.raises(pytest.fail.Exception, match=reason):
        tools.tool(name)


def test_a_newer_program_is_taken(install, monkeypatch):
    monkeypatch.setenv("REQUIRE_TOOLS", "1")

    assert install("promtool", "echo promtool, version 3.5.0") == tools.tool("promtool")
