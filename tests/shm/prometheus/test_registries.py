"""Who sees the app's totals, and who sees an object's own values."""

import os
import subprocess
import sys
import textwrap

import pytest
from prometheus_client import CollectorRegistry, generate_latest, multiprocess, parser

import forkmeter.testing
from forkmeter._segment import upgrade
from forkmeter.prometheus import Counter, Enum, Gauge, Histogram, Info
from tests.support.metrics import served, values
from tests.support.processes import DEADLINE, run_python


def seen_in(registry):
    families = parser.text_string_to_metric_families(generate_latest(registry).decode())
    return sorted(
        (each.name, *each.labels.items(), each.value) for family in families for each in family.samples
    )


def record():
    Counter("c", "", registry=None).inc()
    Gauge("g", "", ["lane"], registry=None).labels("fast").set(5)


def test_the_multiprocess_collector_needs_no_folder_and_gives_each_metric_once(app, children):
    children.run_together(2, record)
    registry = CollectorRegistry(auto_describe=True)
    multiprocess.MultiProcessCollector(registry)
    multiprocess.mark_process_dead(1)
    Counter("c", "", registry=registry)

    assert seen_in(registry) == [
        ("c_total", 2),
        ("g", ("lane", "fast"), ("pid", "0"), 5),
        ("g", ("lane", "fast"), ("pid", "1"), 5),
    ]


def test_without_install_it_also_gives_what_plain_metrics_have_written(name, tmp_path):
    result = run_python(
        """
        import forkmeter.prometheus, prometheus_client.multiprocess
        prometheus_client.Counter("plain", "").inc(1)
        forkmeter.prometheus.Counter("ours", "").inc(2)
        collector = prometheus_client.multiprocess.MultiProcessCollector(None)
        print([(family.name, family.samples[0].value) for family in collector.collect()])
        """,
        env={"PROMETHEUS_MULTIPROC_DIR": str(tmp_path)},
    )

    assert result.stdout == "[('plain', 1.0), ('ours', 2.0)]\n"


def test_a_hook_that_was_imported_earlier_needs_no_folder(name):
    result = run_python("""
        from prometheus_client.multiprocess import mark_process_dead
        import forkmeter.auto
        print(mark_process_dead(1))
    """)

    assert result.stdout == "None\n"


def test_neighbours_share_one_read_but_see_what_a_collector_before_them_sets(app, monkeypatch):
    class Refresher:
        def collect(self):
            after[-1].inc()
            return []

    registry, reads, stock = CollectorRegistry(), [], upgrade.read_tables
    before = [Counter(f"before{number}", "", registry=registry) for number in range(10)]
    registry.register(Refresher())
    after = [Counter(f"after{number}", "", registry=registry) for number in range(10)]
    monkeypatch.setattr(upgrade, "read_tables", lambda *args: reads.append(args) or stock(*args))

    for scrapes in (1, 2):
        before[-1].inc()
        seen = {name: value for name, value in seen_in(registry) if value}
        assert (seen, len(reads)) == ({"before9_total": scrapes, "after9_total": scrapes}, 2 * scrapes)


def test_the_default_registry_has_what_another_worker_put_there_lazily(name):
    run_python("from forkmeter.prometheus import Counter; Counter('one_off', '').inc()")
    result = run_python("""
        import os
        from prometheus_client import REGISTRY
        from forkmeter.prometheus import Counter
        REGISTRY.unregister(Counter("withdrawn", ""))
        if not os.fork():
            Counter("lazy", "").inc(3), Counter("private", "", registry=None).inc()
            os._exit(0)
        os.wait()
        def totals():
            samples = [each for family in REGISTRY.collect() for each in family.samples]
            return [(each.name, each.value) for each in samples if not each.name.startswith(("python", "process"))]
        print(totals())
        Counter("lazy", "").inc()
        print(totals())
    """)

    assert result.stdout == "[('lazy_total', 3.0)]\n[('lazy_total', 4.0)]\n"


SUITE = """
import threading, unittest
import forkmeter.auto
from prometheus_client import CollectorRegistry, Counter, Gauge, multiprocess

class TestMail(unittest.TestCase):
    def check(self, mails):
        registry, everything = CollectorRegistry(), CollectorRegistry()
        Counter("mails", "", registry=registry).inc(mails)
        Gauge("queued", "", registry=registry).inc(mails)
        multiprocess.MultiProcessCollector(everything)
        seen = [registry.get_sample_value("queued"), everything.get_sample_value("mails_total")]
        thread = threading.Thread(target=lambda: seen.append(registry.get_sample_value("mails_total")))
        thread.start(), thread.join()
        self.assertEqual(seen, [mails] * 3)
        self.assertTrue(registry.get_sample_value("mails_created"))

    def test_one(self): self.check(1)
    def test_two(self): self.check(2)

if __name__ == "__main__":
    unittest.main()
"""


def test_a_teams_tests_count_from_zero_on_every_run_and_under_either_runner(name, tmp_path):
    (tmp_path / "test_mail.py").write_text(SUITE)
    variables = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    for runner in (["-m", "pytest"], []):
        command = [sys.executable, *runner, "test_mail.py"]
        result = subprocess.run(
            command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=DEADLINE
        )
        assert result.returncode == 0, result.stdout + result.stderr

    assert values(name, "mails_total") == {(): 6}


@pytest.mark.parametrize(
    "push",
    [
        "push_to_gateway('gateway', 'job', registry, handler=lambda data, **more: lambda: print(data.decode()))",
        "write_to_textfile('{file}', registry); print(open('{file}').read())",
    ],
)
def test_a_job_pushes_its_own_runs_values(name, tmp_path, push):
    job = textwrap.dedent("""
        import forkmeter.auto
        from prometheus_client import *
        registry = CollectorRegistry()
        Counter("rows", "", registry=registry).inc(7)
        Gauge("done", "", registry=registry).set(1)
    """) + push.format(file=tmp_path / "job.prom")

    for _ in range(2):
        assert {"rows_total 7.0", "done 1.0"} <= set(run_python(job).stdout.splitlines())
    assert values(name, "rows_total") == {(): 14}


def test_each_test_app_starts_from_what_was_set_outside_and_leaves_nothing(name):
    registry = CollectorRegistry()
    carts = Gauge("carts", "", ["shop"], multiprocess_mode="livesum", registry=registry)
    limit = Gauge("limit", "", multiprocess_mode="max", registry=registry)
    waits, build = Histogram("waits", "", registry=registry), Info("build", "", registry=registry)
    phase = Enum("phase", "", states=["up", "down"], registry=registry)
    limit.set(9), carts.labels("early").inc(4), waits.observe(1)
    outside = seen_in(registry)

    for number in range(2):
        with forkmeter.testing.App() as app:
            assert waits.collect()
            fresh = {(each.name, *each.labels.values()): each.value for each in served(app.name)}
            assert {key: value for key, value in fresh.items() if value} == {
                ("limit", app.name): 9,
                ("build_info", app.name): 1,
                ("phase", app.name, "up"): 1,
            }
            assert (values(app.name, "carts"), waits._sum.get()) == ({("early",): 0}, 0)
            carts.labels(number).inc(5), limit.set(100), waits.observe(2), phase.state("down")
            build.info({"version": "1"})
        assert seen_in(registry) == outside


def test_a_child_that_is_kept_from_inside_a_test_app_goes_on_counting(name):
    counter = Counter("c", "", ["key"], registry=None)
    with forkmeter.testing.App():
        kept = counter.labels("kept")
        kept.inc(5, {"trace": "1"})
    kept.inc()

    assert (counter.labels("kept"), kept._value.get()) == (kept, 1)
