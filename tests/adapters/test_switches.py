"""Choosing integrations, and what `forkmeter doctor` says of them. Each case needs a Python of its own."""

import json
import sys
import textwrap

import pytest

import forkmeter
from forkmeter._auto.libraries import DEPENDENCIES, LIBRARIES
from forkmeter_exporter._reports.doctor import examine_app
from tests.support import clients
from tests.support.processes import eventually, run_python
from tests.support.tools import ROOT

CALLS = """
import contextlib, redis, urllib3
with contextlib.suppress(redis.ConnectionError):
    redis.Redis(host="127.0.0.1", port={port}, retry=None).ping()
with contextlib.suppress(urllib3.exceptions.HTTPError):
    urllib3.request("GET", "http://127.0.0.1:{port}", retries=False)
"""


def systems_called(app, code, **env):
    result = run_python(code + CALLS.format(port=clients.free_port()), env=env)
    return {resource.split()[0] for resource in app.parents()}, result.stderr


def findings(app):
    return {fact.removeprefix(f"app {app.name} "): bool(cure) for fact, cure in examine_app(app.name)[1][1:]}


def test_the_call_meters_dependencies_imported_before_and_after_and_no_framework(app):
    code = "import redis, forkmeter; forkmeter.meter_dependencies(); forkmeter.meter_dependencies()"
    assert (systems_called(app, code), app.figures().calls) == (({"http", "redis"}, ""), 2)
    assert not {"flask", "celery.worker", "prometheus_client"} & DEPENDENCIES.keys()


def test_everything_else_can_still_be_metered_afterwards(app):
    code = "import forkmeter, flask; forkmeter.meter_dependencies(skip='REDIS'); import forkmeter.auto\n"
    code += "flask.Flask('site').test_client().get('/')"
    assert (systems_called(app, code)[0], app.figures(inbound=True).calls) == ({"http"}, 1)


def test_the_variable_skips_and_a_misspelt_name_is_reported_once(app):
    called, log = systems_called(app, "import forkmeter.auto", FORKMETER_SKIP=" urllib3, reddis")
    assert (called, log.count("'reddis' is no integration")) == ({"redis"}, 1)


def test_skipping_too_late_says_so(app):
    code = "import forkmeter.auto, redis; forkmeter.meter_dependencies(skip=['redis'])"
    assert "too late to skip redis" in systems_called(app, code)[1]


@pytest.mark.parametrize(
    ("skip", "error", "words"),
    [
        (["redis", "reddis"], ValueError, "'reddis' is no integration; there are aiohttp, "),
        ("requests", ValueError, "metered by the integration urllib3"),
        ([sys], TypeError, "must be names"),
        (True, TypeError, "must be names"),
    ],
)
def test_a_wrong_argument_is_refused(skip, error, words):
    with pytest.raises(error, match=words):
        forkmeter.meter_dependencies(skip=skip)


def test_the_doctor_lists_what_live_workers_meter(app, servers, tmp_path):
    (tmp_path / "pymongo.py").write_text("version_tuple = (3, 0)")
    code = """
        import os, signal, forkmeter.auto, concurrent.futures.thread, urllib3, httpx, pymongo
        forkmeter.entry("parent").exit()
        if not os.fork():
            forkmeter.entry("child").exit()
            import redis
            print("ready", flush=True)
        signal.pause()
    """
    env = {"PYTHONPATH": str(tmp_path), "FORKMETER_SKIP": "httpx,reddis,threads"}
    server = servers.start(sys.executable, "-c", textwrap.dedent(code), env=env)
    server.wait_for("ready")

    assert findings(app) == {
        "has these integrations active: redis (in 1 of 2 processes), urllib3": False,
        "skips, as it was told to: httpx, threads": False,
        "could not meter: pymongo": True,
        "has names in FORKMETER_SKIP that are no integration's: reddis": True,
    }
    assert server.log.count("cannot meter pymongo") == 1
    server.kill()
    eventually(lambda: findings(app) == {})


def test_an_import_alone_makes_no_segment(name):
    run_python("import forkmeter.auto, redis, urllib3")
    assert examine_app(name)[0] is None


def test_a_command_of_ours_does_not_meter_itself(app):
    code = f"""
        import atexit, json, sys, forkmeter.auto
        from forkmeter._auto import status
        from forkmeter_exporter.__main__ import main

        @atexit.register
        def call():
            from forkmeter_exporter._history.http import Service
            try:
                Service("http://127.0.0.1:{clients.free_port()}", 1).ask("GET", "/", None, dict)
            finally:
                print(json.dumps(status.states))

        sys.argv[1:] = ["--help"]
        main()
    """
    states = json.loads(run_python(textwrap.dedent(code)).stdout.splitlines()[-1])
    assert (states["urllib3"], app.figures().calls) == ("skipped", 0)


def test_the_docs_name_every_integration():
    page = (ROOT / "docs/outbound.md").read_text()
    assert [name for name in LIBRARIES.values() if f"`{name}`" not in page] == []
