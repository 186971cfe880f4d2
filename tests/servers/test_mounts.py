"""Two apps in one uWSGI process, each in its own subinterpreter."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.metrics import scrape, values
from tests.support.processes import eventually
from tests.support.servers import BIN
from tests.support.tools import ROOT

ANSWERS = {
    "/shop/?shop": "flow",
    "/blog/?shop": "admitted",
    "/shop/?blog": "admitted",
    "/blog/?blog": "flow",
    "/shop/?guarded": "shop",
    "/blog/?guarded": "blog",
}


@pytest.mark.parametrize("options", ["--processes=1", "--processes=2", "--lazy-apps --threads=4"])
def test_each_mounted_app_has_its_own_name_rules_slots_and_metrics(name, servers, tmp_path, options):
    mounts = [
        f"--mount=/{me}={shutil.copy(ROOT / 'tests/apps/mounted.py', tmp_path / f'{me}.py')}"
        for me in ("shop", "blog")
    ]
    arguments = [f"--virtualenv={sys.prefix}", "--master", "--manage-script-name", *mounts, *options.split()]
    uwsgi = servers.on_socket(lambda fd: [BIN / "uwsgi", f"--http-socket=fd://{fd}", *arguments])

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(uwsgi.get, [*ANSWERS] * 50)) == [*ANSWERS.values()] * 50

    for me, other in (("shop", "blog"), ("blog", "shop")):
        app = f"{name}-{me}"
        eventually(lambda app=app: scrape(app).total("calls_total"), 200)
        metrics = scrape(app)
        assert [metrics.total("calls_total", resource=each) for each in (f"/{me}", other)] == [150, 50]
        assert [metrics.total("blocked_total", resource=each) for each in (me, "guarded")] == [50, 50]
        assert values(app, "visits_total") == {(me,): 150}
