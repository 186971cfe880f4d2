"""Unchanged Celery, RQ and Dramatiq workers under `forkmeter run`, on a real Redis.

The adapters wrap undocumented parts of each worker. These tests are what fails when one of those moves.
"""

import textwrap

import psutil
import pytest
import redis

import forkmeter
from forkmeter_collector._reader import Reader, take_snapshot
from tests.support.clients import start_redis
from tests.support.metrics import scrape
from tests.support.processes import eventually, run_python
from tests.support.servers import BIN

WORK = "tests.apps.tasks.work"
SENDERS = {
    "celery": "from tests.apps.tasks.on_celery import *",
    "dramatiq": "from tests.apps.tasks.on_dramatiq import *",
    "rq": f"import rq; from {WORK} import *; queue = rq.Queue(connection=store)",
}


class Queues:
    def __init__(self, servers):
        port = start_redis(servers).port
        self._servers, self._env = servers, {"REDIS_URL": f"redis://127.0.0.1:{port}"}
        self.store = servers.enter_context(
            redis.Redis.from_url(self._env["REDIS_URL"], decode_responses=True)
        )

    def run(self, library, code):
        return run_python(f"{SENDERS[library]}\n{textwrap.dedent(code)}", env=self._env).stdout.strip()

    def done(self):
        return sorted(self.store.lrange("done", 0, -1))

    def _start(self, program, *arguments, wrapped=True, **env):
        prefix = [BIN / "forkmeter", "run", "--"] if wrapped else []
        return self._servers.start(*prefix, BIN / program, *arguments, env=self._env | env)

    def celery(self, *arguments, **options):
        common = ["--app=tests.apps.tasks.on_celery", "worker", "--concurrency=2", "--without-mingle"]
        return self._start("celery", *common, *arguments, **options)

    def dramatiq(self):
        return self._start("dramatiq", "tests.apps.tasks.on_dramatiq", "--processes=1", "--threads=2")

    def rq(self, *arguments, **options):
        return self._start("rq", "worker", "--url", self._env["REDIS_URL"], *arguments, **options)


@pytest.fixture
def queues(live_app, servers):
    return Queues(servers)


def outcome(app, resource):
    figures = app.figures(resource, inbound=True)
    return figures.response_codes, figures.errors, figures.abandoned, figures.in_flight


def refuse_and_then_admit(app, queues, resource, start):
    """Each of three tasks fails once and may be retried once, so it has no retry to spare for a refusal."""
    forkmeter.load_rules("flow", [{"resource": resource, "count": 0}])
    worker = start()
    eventually(lambda: app.figures(resource).blocked >= 6)
    eventually(queues.done, ["free"])
    assert app.figures(resource).calls == 0
    forkmeter.load_rules("flow", [])
    eventually(queues.done, ["0", "1", "2", "free"])
    return worker


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"BY_HAND": "1"}, id="metered twice"),
        pytest.param({"START_METHOD": "spawn"}, id="spawned", marks=pytest.mark.long),
        pytest.param(
            {"START_METHOD": "spawn", "BY_HAND": "1", "wrapped": False}, id="by hand", marks=pytest.mark.long
        ),
    ],
)
def test_celery_counts_each_task_once(live_app, queues, options):
    queues.run(
        "celery",
        """
        plain.delay("ok"), plain.delay("fail"), nesting.delay(2)
        plain.apply_async(["hang"], soft_time_limit=0.1), patient.apply_async(soft_time_limit=0.1)
        """,
    )
    queues.celery(**options)

    eventually(lambda: outcome(live_app, "patient"), ({"RETRY": 1, "FAILURE": 1}, 2, 0, 0))
    eventually(lambda: outcome(live_app, "nesting"), ({"SUCCESS": 1}, 0, 0, 0))
    eventually(lambda: outcome(live_app, "work"), ({"SUCCESS": 1, "FAILURE": 2}, 2, 0, 0))
    assert live_app.parents("celery")["inner"] in ("work", "nesting")


@pytest.mark.long
@pytest.mark.parametrize(
    ("pool", "expected"),
    [("prefork", ({"SUCCESS": 1}, 0, 1, 0)), ("gevent", ({"SUCCESS": 1, "FAILURE": 1}, 1, 0, 0))],
)
def test_celerys_hard_limit_is_never_a_success(live_app, queues, pool, expected):
    queues.run("celery", 'plain.apply_async(["hang"], time_limit=0.2), plain.delay("ok")')
    queues.celery(f"--pool={pool}")

    eventually(lambda: outcome(live_app, "work"), expected)


@pytest.mark.parametrize("pool", ["prefork", pytest.param("threads", marks=pytest.mark.long)])
def test_celery_delays_a_refused_task_and_keeps_its_retries_and_its_chord(live_app, queues, pool):
    chord = queues.run(
        "celery",
        """
        print(celery.chord(limited.s(n) for n in "012")(app.signature("celery.accumulate")).id)
        plain.delay("free")
        """,
    )
    refuse_and_then_admit(live_app, queues, "limited", lambda: queues.celery(f"--pool={pool}"))

    eventually(lambda: outcome(live_app, "limited"), ({"RETRY": 3, "SUCCESS": 3}, 0, 0, 0))
    eventually(lambda: '[["0", "1", "2"]]' in (queues.store.get(f"celery-task-meta-{chord}") or ""))


@pytest.mark.long
@pytest.mark.parametrize("library", ["celery", "dramatiq", "rq"])
def test_a_quota_delays_tasks_that_have_no_retry_to_spare(live_app, queues, library):
    send = {
        "celery": "limited.delay(n)",
        "dramatiq": "limited.send(n)",
        "rq": "queue.enqueue(fails_once, n, retry=rq.Retry(1))",
    }
    resource = f"{WORK}.fails_once" if library == "rq" else "limited"
    forkmeter.load_rules("quota", [{"name": "q", "resources": [resource], "limit": "2/second"}])
    queues.run(library, f'[{send[library]} for n in "012"]')
    getattr(queues, library)()

    eventually(queues.done, ["0", "1", "2"])
    assert live_app.figures(resource).blocked > 0


def test_dramatiq_counts_each_message(live_app, queues):
    queues.run(
        "dramatiq",
        """
        plain.send("ok"), plain.send("fail"), later.send(), awaiting.send()
        plain.send_with_options(args=["hang"], time_limit=100), plain.send_with_options(args=["old"], max_age=1)
        """,
    )
    queues.dramatiq()

    eventually(lambda: outcome(live_app, "work"), ({"SUCCESS": 1, "FAILURE": 2, "SKIPPED": 1}, 2, 0, 0))
    eventually(lambda: outcome(live_app, "later"), ({"RETRY": 1}, 0, 0, 0))
    eventually(lambda: outcome(live_app, "awaiting"), ({"SUCCESS": 1}, 0, 0, 0))
    parents = live_app.parents("dramatiq")
    assert (parents["inner"], parents["awaited"], live_app.figures("inner").errors) == ("work", "awaiting", 2)


def test_dramatiq_delays_a_refused_message_and_stores_no_result_meanwhile(live_app, queues):
    queues.run("dramatiq", '[limited.send(n) for n in "012"], plain.send("free")')
    forkmeter.load_rules("flow", [{"resource": "limited", "count": 0}])
    worker = queues.dramatiq()
    eventually(lambda: live_app.figures("limited").blocked >= 3)
    eventually(lambda: [queues.store.lindex(key, 0) for key in queues.store.keys("?" * 32)], ['"free"'])
    refuse_and_then_admit(live_app, queues, "limited", lambda: worker)

    eventually(lambda: outcome(live_app, "limited"), ({"FAILURE": 3, "SUCCESS": 3}, 3, 0, 0))
    eventually(lambda: queues.store.keys("dramatiq:default*"), [])


@pytest.mark.parametrize(
    "kind",
    ["Worker", *(pytest.param(kind, marks=pytest.mark.long) for kind in ["SimpleWorker", "SpawnWorker"])],
)
def test_rq_counts_each_job(live_app, queues, kind):
    queues.run(
        "rq",
        """
        queue.enqueue(work, "ok"), queue.enqueue(work, "fail"), queue.enqueue(work, "hang", job_timeout=1)
        queue.enqueue(Report().render), queue.enqueue("rq.Retry", 1)
        store.hset(queue.enqueue(work, "garbled").key, "data", "no pickle")
        """,
    )
    worker = queues.rq("--burst", f"--worker-class=rq.worker.{kind}")
    worker.wait_for("done, quitting")

    assert outcome(live_app, f"{WORK}.work") == ({"SUCCESS": 1, "FAILURE": 2}, 2, 0, 0)
    assert outcome(live_app, f"{WORK}.Report.render") == ({"SUCCESS": 1}, 0, 0, 0)
    assert outcome(live_app, "rq.Retry") == ({"RETRY": 2}, 0, 0, 0)
    assert outcome(live_app, "<unreadable>") == ({"FAILURE": 1}, 1, 0, 0)
    assert live_app.parents("rq")["inner"] == f"{WORK}.work"


@pytest.mark.long
@pytest.mark.parametrize("in_time", [True, False])
def test_rq_is_metered_from_its_settings_and_says_when_a_job_is_too_late(live_app, queues, in_time):
    queues.run("rq", 'queue.enqueue("importlib.import_module", "forkmeter.auto", result_ttl=0)')
    worker = queues.rq("--burst", *["--config=forkmeter.auto"] * in_time, wrapped=False)
    worker.wait_for("done, quitting")  # RQ's own listening thread can then hold it up for a minute

    jobs = live_app.figures("importlib.import_module").calls
    assert (jobs, "neither counted nor limited" in worker.log) == (in_time, not in_time)


def test_rqs_horses_pass_one_lane_on_even_when_they_are_killed(live_app, queues):
    queues.run(
        "rq",
        '[queue.enqueue(work, what) for what in ["ok", "ok", "die"] * 5]; queue.enqueue(work, "hang", job_timeout=60)',
    )
    worker = queues.rq()
    eventually(lambda: outcome(live_app, f"{WORK}.work"), ({"SUCCESS": 10}, 0, 5, 1))

    lanes = [(lane.number, lane.in_flight > 0) for lane in take_snapshot(live_app.name).lanes]
    for horse in worker.workers():  # it has a process group of its own
        horse.kill()
    assert lanes == [(0, False), (1, True)]


@pytest.mark.parametrize("flags", [["--burst"], pytest.param(["--with-scheduler"], marks=pytest.mark.long)])
def test_rq_delays_a_refused_job_with_or_without_a_scheduler(live_app, queues, flags):
    queues.run(
        "rq", '[queue.enqueue(fails_once, n, retry=rq.Retry(1)) for n in "012"], queue.enqueue(work, "free")'
    )
    resource = f"{WORK}.fails_once"
    refuse_and_then_admit(live_app, queues, resource, lambda: queues.rq(*flags))

    eventually(lambda: outcome(live_app, resource), ({"FAILURE": 3, "SUCCESS": 3}, 3, 0, 0))
    eventually(lambda: queues.store.zcard("rq:finished:default"), 4)
    leftovers = ["wip:default", "failed:default", "scheduled:default", "queue:default*", "execution*"]
    assert [key for each in leftovers for key in queues.store.keys(f"rq:{each}")] == []
    was_scheduled = [b"forkmeter_waited" in meta for meta in metas(queues)]
    assert sum(was_scheduled) == (3 if "--with-scheduler" in flags else 0)
    if "--with-scheduler" in flags:  # RQ's worker counts, and this process for its rules, but no scheduler
        eventually(lambda: scrape(live_app.name).total("workers"), 2)


def metas(queues):
    with redis.Redis(port=queues.store.get_connection_kwargs()["port"], host="127.0.0.1") as raw:
        return [raw.hget(key, "meta") or b"" for key in raw.scan_iter("rq:job:*", _type="hash")]


@pytest.mark.long
@pytest.mark.parametrize(
    ("library", "arguments", "workers"),
    [("celery", [], 2), ("celery", ["--pool=threads"], 1), ("dramatiq", [], 1), ("rq", [], 1)],
)
def test_an_idle_task_worker_counts_and_the_app_is_down_without_it(
    live_app, queues, library, arguments, workers
):
    def state():
        figures = scrape(live_app.name)
        return figures.total("workers"), figures.total("down"), figures.total("in_flight", inbound="true")

    worker = getattr(queues, library)(*arguments)
    eventually(lambda: Reader(live_app.name).listening().has_enlisted)
    eventually(state, (workers, 0, 0))
    if library == "rq":  # its work horse stands in for it
        queues.run("rq", 'queue.enqueue("time.sleep", 30)')
        eventually(state, (1, 0, 1))
    for child in psutil.Process(worker.process.pid).children(recursive=True):
        child.kill()  # a work horse has a process group of its own
    worker.kill()
    eventually(state, (0, 1, 0))


@pytest.mark.long
def test_celerys_embedded_beat_is_no_worker(live_app, queues, tmp_path):
    queues.celery("--beat", f"--schedule={tmp_path / 'schedule'}", BEAT="1")

    eventually(lambda: "tick" in queues.done())
    eventually(lambda: scrape(live_app.name).total("workers"), 2)
