"""The command and the embedded collector, switched off and on other platforms."""

import json
import textwrap

import pytest

from tests.support.calls import call
from tests.support.processes import run_python

OFF = {"FORKMETER_ENABLED": "0"}
PLATFORMS = ["darwin", "win32"]
NEED_SEGMENTS = [
    *(
        "tree",
        "workers",
        "traffic",
        "top",
        "reset",
        "doctor",
        "demo",
        "config show",
        "rules show",
        "rules clear",
    ),
    *("config set detailed_traffic_size true", "config unset detailed_traffic_size", "rules load rules.json"),
]
NEED_LINUX = [
    "collect",
    "history consume --history h.db",
    "history failures --history h.db",
    "history reapply --history h.db --since 1h",
]


def on(platform, code):
    laptop = (
        "" if platform == "linux" else f"from tests.support.laptop import pretend; pretend({platform!r})\n"
    )
    return json.loads(run_python(laptop + textwrap.dedent(code), env=OFF).stdout)


def outcomes(platform, commands, directory):
    """Each one's exit status and standard error."""
    return on(
        platform,
        f"""
        import contextlib, io, json, os, sys
        from forkmeter_exporter._cli import main

        def outcome(command):
            sys.argv[1:] = command.split()
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as said:
                try:
                    main()
                except SystemExit as end:
                    return end.code or 0, said.getvalue()

        os.chdir({str(directory)!r})
        print(json.dumps(list(map(outcome, {commands!r}))))
        """,
    )


def path_of(command):
    words = command.split()
    return " ".join(["forkmeter", *words[: 2 if words[0] in ("config", "rules", "history") else 1]])


def test_switched_off_a_command_that_needs_a_segment_says_so(name, tmp_path):
    call("there is one")
    why = "needs shared memory, but forkmeter is switched off, because FORKMETER_ENABLED is 0"

    assert outcomes("linux", NEED_SEGMENTS, tmp_path) == [
        [1, f"forkmeter: `{path_of(command)}` {why}\n"] for command in NEED_SEGMENTS
    ]


@pytest.mark.parametrize("platform", PLATFORMS)
def test_on_another_platform_each_command_works_or_says_that_it_needs_linux(platform, tmp_path):
    (tmp_path / "rules.json").write_text('{"flow": [{"resource": "pay", "count": 1}]}')
    refused, working = (
        NEED_SEGMENTS + NEED_LINUX,
        ["--help", "--version", "rules check rules.json", "files out"],
    )
    why = f"runs only on Linux, where forkmeter has its shared memory, and this is {platform}"

    assert outcomes(platform, refused + working, tmp_path) == [
        *([1, f"forkmeter: `{path_of(command)}` {why}\n"] for command in refused),
        *([0, ""] for _ in working),
    ]


@pytest.mark.parametrize("platform", ["linux", *PLATFORMS])
def test_an_embedded_collector_serves_no_app(name, platform):
    call("there is one")
    pages = on(
        platform,
        f"""
        import gzip, json
        from prometheus_client import CollectorRegistry, generate_latest
        from werkzeug.test import Client
        from forkmeter_exporter import Collector, make_wsgi_app

        registry = CollectorRegistry()
        registry.register(Collector(custom=True))
        scrape = Client(make_wsgi_app()).get("/metrics", headers={{"Accept-Encoding": "gzip"}})
        named = Client(make_wsgi_app([{name!r}]))
        pages = generate_latest(registry), gzip.decompress(scrape.data), named.get("/healthz").data
        print(json.dumps([page.decode() for page in pages]))
        """,
    )

    assert [line for page in pages[:2] for line in page.splitlines() if line[0] != "#"] == []
    assert f"skipping app {name}: forkmeter is switched off, because" in pages[2]


def test_a_collector_that_shares_the_apps_switch_keeps_running_and_says_why_it_has_nothing(
    name, servers, tmp_path
):
    call("there is one")
    (tmp_path / "rules.json").write_text('{"flow": []}')
    options = f"--rules={tmp_path}/rules.json", f"--history={tmp_path}/history.db"
    collector = servers.collector(*options, env=OFF)

    assert collector.scrape().total("segment_readable") == 0
    assert "there is one" not in collector.get("/metrics")
    assert "forkmeter is switched off, because FORKMETER_ENABLED is 0; no app will be read" in collector.log
