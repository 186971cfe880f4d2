"""This release reads and controls the segments that real workers of the first release write."""

import gzip
import os
import random
import secrets
import time
from collections import Counter
from contextlib import ExitStack, suppress

import pytest

from forkmeter._errors import DamagedSegmentError, LayoutError, SegmentError
from forkmeter._rules import schema, store
from forkmeter._segment import layout1
from forkmeter._segment.layout1 import layout
from tests.support import first_release
from tests.support.processes import DEADLINE, eventually, run_python
from tests.support.seeds import seeds
from tests.support.tools import ROOT

START = 1_793_502_720
PRELUDE = """
import os, random, forkmeter
from forkmeter import _native, _segments, _settings, prometheus
from tests.support.calls import admitted, call, hold, release

forkmeter.configure(**shape)

def advance(ms):
    _segments.map_for_control(app).advance(ms * 10**6)

def plain(value):
    if hasattr(value, "n_fields"):
        return {name: plain(getattr(value, name)) for name in value.__match_args__}
    return type(value)(map(plain, value)) if isinstance(value, list | tuple) else value
"""
QUESTIONS = [
    "(s.path, s.identity, s.shape[:3], s.now_ns, s.size, s.used, s.switched_on, s.detailed_traffic_size)",
    "(s.check(), s.is_current())",
    "s.read(False)",
    "s.read(True)",
    "s.read_seconds(0, 0)",
    "s.read_seconds(s.now_ns // 10**9 - 3, s.now_ns // 10**9 - 1)",
    "s.read_seconds(s.now_ns // 10**9 + 1, 0)",
    "s.sum_seconds(((), (2,), (3, 3, 10**6), tuple(range(64))))",
    "s.read_breakers()",
    "s.read_samples(None)",
    "s.documents()",
]


class OldApp(ExitStack):
    def __init__(self):
        super().__init__()
        self.name = f"test-{secrets.token_hex(8)}"
        self.path = first_release.path_of(self.name)
        self.callback(self.path.unlink, missing_ok=True)

    def process(self):
        process = first_release.Process(FORKMETER_APP=self.name)
        self.callback(process.kill)
        process.run(PRELUDE, app=self.name, shape=self._shape)
        return process

    def create(self, max_series=64, max_workers=4, buckets=(0.01, 0.1, 1.0), start=START):
        """Returns a process that has not yet become a worker."""
        self._shape = {"max_series": max_series, "max_workers": max_workers, "buckets": buckets}
        self.reader = self.process()
        self.reader.run("_segments.create(app, _settings.Shape(**shape), ns)", ns=start * 10**9)
        return self.reader

    def open(self, flags=os.O_RDONLY):
        return layout1.Segment(os.open(self.path, flags), str(self.path), 0)

    def agreed(self):
        """The segment, once both releases have given the same answer to every question."""
        segment = self.open()
        for question in QUESTIONS:
            theirs = self.reader.run(f"s = _segments.map_for_reading(app)\nplain({question})")
            assert shaped(eval(question, {"s": segment}), theirs) == theirs, question
        return segment


def shaped(ours, theirs):
    """Our rows with only the fields that the first release's have."""
    if hasattr(ours, "n_fields") and isinstance(theirs, dict):
        return {name: shaped(getattr(ours, name), value) for name, value in theirs.items()}
    if isinstance(ours, dict):
        return {descriptor: [row[:6] for row in rows] for descriptor, rows in ours.items()}
    if isinstance(ours, list | tuple) and len(ours) == len(theirs):
        return type(ours)(map(shaped, ours, theirs))
    return ours


def series_of(segment, resource):
    [series] = [each for each in segment.read(True).series if each.resource == resource]
    return series


def set_rules(segment, kind, rules):
    return store.set_by_operator(segment, kind, rules and schema.parse(kind, rules).rules)


@pytest.fixture
def old():
    with OldApp() as app:
        yield app


@pytest.fixture
def stored(old):
    old.path.touch(0o600)
    old.path.write_bytes(gzip.decompress((ROOT / "tests/release/stored/0.1.0/segment.gz").read_bytes()))
    return old


@pytest.mark.parametrize("buckets", [(0.01,), tuple(n / 100 for n in range(1, 65))], ids=len)
def test_calls_of_every_sort(old, buckets):
    old.create(buckets=buckets).run("""
        forkmeter.load_rules("authority", [{"resource": "private", "limitApp": "bot", "strategy": 1}])
        for code in [None, 200, "né", "a code of more than seven bytes", "x" * 100, *range(400, 420)]:
            with (
                forkmeter.context("web", origin="mobilé"),
                forkmeter.entry("/orders", request_code="GET", inbound=True) as outer,
                forkmeter.entry("db" * 200, request_code="y" * 100, count=3) as inner,
            ):
                advance(30)
                for entry in (outer, inner):
                    entry.add_traffic(received=5, sent=70)
                    entry.response_code = code
                inner.fail()
        admitted("private", 2, origin="bot")
        hold("running")
    """)
    segment = old.agreed()

    orders = series_of(segment, "/orders")
    assert (len(orders.calls), orders.received, orders.sent) == (16, 125, 1750)
    assert series_of(segment, "private").blocked == (("authority", 2),)


def test_overflow(old):
    old.create(max_series=16).run("for n in range(40): call(f'r{n % 20}', origin=str(n))")
    assert any(each.calls for each in old.agreed().read(False).series if each.resource == "__overflow__")


@pytest.mark.parametrize("seed", seeds(4))
def test_windows_as_the_clock_moves(old, seed):
    worker = old.create()
    worker.run("""
        forkmeter.load_rules("flow", [{"resource": "a", "count": 3}])
        def step(seed):
            rng = random.Random(seed)
            for _ in range(rng.randrange(60)):
                admitted(rng.choice("abc"), rng.randrange(5), fail=rng.random() < 0.3)
                hold("slow") if rng.random() < 0.7 else release()
                advance(rng.choice([0, 1, 499, 500, 1000, 2500]))
            advance(rng.choice([0, 0, 0, 59_000, 61_000, 64_000]))
    """)
    minutes = set()
    for number in range(25):
        worker.run(f"step({seed * 100 + number})")
        minutes.update(each.minute for each in old.agreed().read(True).series)
    assert len(minutes) > 10


def test_totals_beyond_a_checkpoints_bits(old):
    worker = old.create()
    for _ in range(4):
        worker.run("call('batch', 600, count=10**9); advance(1000); call('batch')")
        segment = old.agreed()
    assert segment.read_seconds(0, 0)[1][0].settled.passed > 2**40


def test_the_real_clock_in_a_time_namespace(old):
    old.create(start=0)
    shifted = layout1.Segment(os.open(old.path, os.O_RDONLY), str(old.path), 10**12)
    before = old.reader.run("_segments.map_for_reading(app).now_ns")
    assert before <= old.open().now_ns <= shifted.now_ns + 10**12 <= before + DEADLINE * 10**9


def test_kills_and_the_shared_lane(old):
    old.create(max_workers=2)

    def worker():
        process = old.process()
        process.run("hold('held')")
        return process

    def counts():
        series = series_of(old.agreed(), "held")
        return series.in_flight, series.abandoned

    assert not old.open().is_in_use()
    workers = [worker() for _ in range(4)]
    assert counts() == (4, 0)
    assert [lane.pid for lane in old.open().read(False).lanes] == [each.pid for each in workers[:2]]
    workers[0].kill()
    assert counts() == (3, 1)
    workers[0] = worker()
    assert counts() == (4, 1)
    assert old.open().is_in_use()
    for each in workers:
        each.kill()
    assert counts() == (0, 3)
    assert not old.open().is_in_use()


def test_own_metrics_of_every_type(old):
    old.create(max_workers=1)
    workers = [old.process() for _ in range(3)]
    for worker in workers:
        worker.run("""
            orders = prometheus.Counter("orders", "Orders.", ["country"])
            for country in ("né", "gone", "x" * 200):
                orders.labels(country).inc(3, {"trace": "t"})
            orders.remove("gone")
            for mode in ("all", "livesum", "max", "mostrecent"):
                prometheus.Gauge(mode, "Level.", multiprocess_mode=mode).set(os.getpid())
            prometheus.Histogram("size", "Size.", buckets=range(300)).observe(0.5, {"trace": "u"})
            prometheus.Summary("wait", "Wait.").observe(2)
            prometheus.Info("build", "Build.").info({"version": str(os.getpid())})
            prometheus.Enum("phase", "Phase.", states=["a", "b"]).state("b")
        """)

    def alive():
        return sum(row[3] for rows in old.agreed().read_samples(None).values() for row in rows)

    before = alive()
    workers[0].kill()
    assert 0 < alive() < before
    old.process().run("call('takes the lane')")
    assert 0 < alive() < before
    families = old.open().read_samples(None)
    assert len(families) == 9
    assert all(old.open().read_samples(each) == {each: families[each]} for each in families)
    assert old.open().read_samples(b"unknown") == {}


def test_rules_and_breakers(old):
    old.create()
    worker = old.process()
    worker.run("""
        rule = {"grade": 2, "count": 1, "minRequestAmount": 1, "timeWindow": 10}
        forkmeter.load_rules("degrade", [rule | {"resource": each} for each in ("open", "closed")])
        forkmeter.load_rules("flow", [{"resource": "warm", "count": 9, "controlBehavior": 1}])
        admitted("open", 3, fail=True), admitted("closed"), admitted("warm")
    """)
    segment = old.agreed()
    [(salt, fingerprint, resource, status)] = segment.open_breakers()
    assert (resource, status) == ("open", (START + 10) * 1000)
    assert (salt, fingerprint, "open", 1) in segment.read_breakers()

    worker.run("advance(10_000); hold('open')")
    assert [each[3] for each in old.agreed().open_breakers()] == [1]
    assert set(store.in_force(segment)) == {"degrade", "flow"}
    worker.kill()
    assert store.in_force(old.agreed()) == {}


def test_the_stored_sample(stored):
    segment = stored.open()
    orders = series_of(segment, "/orders/<id>")
    assert (orders.origin, orders.calls, orders.received, orders.sent) == ("mobile", (("200", 1),), 5, 70)
    assert series_of(segment, "killed").abandoned == 1
    assert [each[2] for each in segment.open_breakers()] == ["fragile"]
    assert (len(segment.read_samples(None)), len(store.in_force(segment))) == (4, 5)


def test_a_running_worker_obeys_the_operator(old):
    worker, segment = old.create(), old.open(os.O_RDWR)
    assert worker.run("forkmeter.load_rules('flow', [{'resource': 'r', 'count': 5}]); admitted('r', 9)") == 5

    # Each set outgrows its shelf, and the last needs memory beyond `ready`.
    used = segment.used
    for count, others in ((0, 0), (1, 100), (2, 5000)):
        rules = [{"resource": secrets.token_hex(16), "count": 1} for _ in range(others)]
        assert set_rules(segment, "flow", [{"resource": "r", "count": count}, *rules])
        assert worker.run("advance(2000); admitted('r', 9)") == count
    assert segment.used > used

    segment.switched_on = False
    assert worker.run("admitted('r', 9)") == 9
    assert not old.agreed().switched_on
    segment.switched_on = True
    assert worker.run("admitted('r', 9)") == 0
    set_rules(segment, "flow", None)
    assert worker.run("advance(2000); admitted('r', 9)") == 5

    for choice in (True, False, None):
        segment.detailed_traffic_size = choice
        assert worker.run("_native.is_detailed()") is bool(choice)
        assert old.agreed().detailed_traffic_size is choice


def test_writes_that_are_refused(old):
    old.create().run("forkmeter.load_rules('flow', [{'resource': 'r', 'count': 5}]); call('r')")
    segment = old.open(os.O_RDWR)
    [(shelf, number, is_held, _)] = before = segment.documents()

    assert is_held
    assert segment.write_document(shelf, number, b"held") is None
    assert segment.write_document(0, 7, b"another number") is None
    with pytest.raises(ValueError, match="shelf"):
        segment.write_document(64, 0, b"")
    with pytest.raises(ValueError, match="operator"):
        segment.write_document(0, 0, b"", True)
    with pytest.raises(ValueError, match="read-only"):
        old.open().switched_on = False
    assert segment.documents() == before
    with pytest.raises(OSError, match="No space"):
        for shelf in range(8):
            segment.write_document(shelf, 0, bytes(512 * 1024))
    old.agreed()


def test_both_releases_write_documents_at_once(old):
    old.create()
    old.process().begin("""
        segment = _segments.map_for_control(app)
        while True:
            shelf, size = random.randrange(2), random.randrange(1, 30_000)
            number = {row[0]: row[1] for row in segment.documents() or ()}.get(shelf, 0)
            segment.write_document(shelf, number, bytes([size % 251]) * size, False)
    """)
    segment, rng, seen, ours = old.open(os.O_RDWR), random.Random(0), {}, 0
    deadline = time.monotonic() + DEADLINE
    while ours < 20 or len(seen) - ours < 100:
        assert time.monotonic() < deadline
        for shelf, number, _, data in segment.documents() or ():
            assert data == bytes([len(data) % 251]) * len(data)
            assert seen.setdefault(number, (shelf, len(data))) == (shelf, len(data))
            if rng.random() < 0.1:
                size = rng.randrange(1, 30_000)
                ours += bool(segment.write_document(shelf, number, bytes([size % 251]) * size))


@pytest.mark.parametrize("seed", seeds(3))
def test_readings_hold_while_workers_write_and_die(old, seed):
    old.create(max_series=400, max_workers=2, start=0).run("""
        moving = prometheus.Counter("moving", "Moving.", ["n"])
        def work():
            while True:
                hold("held")
                for n in range(200):
                    with forkmeter.entry("failing") as entry:
                        entry.response_code = f"a long code {os.getpid() % 12}"
                        entry.fail()
                    moving.labels(n % 7).inc(n % 7)
                    moving.remove(str((n + 3) % 7))
                call(f"new {random.randrange(300)}")
        def churn(seed):
            import ctypes, time
            rng, pids = random.Random(seed), []
            while True:
                parent = os.getpid()
                if not (pid := os.fork()):
                    ctypes.CDLL(None).prctl(1, 9)  # die with the parent
                    os.getppid() == parent and work()
                    os._exit(1)
                pids.append(pid)
                time.sleep(rng.uniform(0, 0.01))
                if len(pids) > 1:
                    os.kill(pid := pids.pop(rng.randrange(2)), 9)
                    os.waitpid(pid, 0)
    """)
    old.reader.begin(f"churn({seed})")
    segment, before, changes = old.open(), Counter(), 0
    deadline = time.monotonic() + DEADLINE
    while changes < 300 or not before["held", "abandoned"]:
        assert time.monotonic() < deadline
        totals = Counter()
        for series in segment.read(True).series:
            calls = sum(count for _, count in series.calls)
            assert series.errors <= calls >= series.buckets[-1]
            assert series.minute.finished <= calls
            assert series.resource != "failing" or "" not in dict(series.calls)
            totals[series.resource, "calls"] += calls
            totals[series.resource, "ticks"] += series.ticks
            totals[series.resource, "abandoned"] += series.abandoned
        assert not before - totals
        changes, before = changes + (totals != before), totals
        for rows in segment.read_samples(None).values():
            for labels, _, _, _, values, *_ in filter(lambda row: row[4], rows):
                step = int(bytes(filter(b"0123456789".__contains__, labels)))
                assert values[0] % step == 0 if step else values[0] == 0
    old.reader.kill()
    eventually(segment.is_in_use, False)


def test_a_worker_writes_in_the_middle_of_every_copy(old, monkeypatch):
    worker, rng, pread = old.create(), random.Random(0), os.pread
    worker.run("""
        import itertools
        moving, numbers = prometheus.Counter("moving", "Moving.", ["n"]), itertools.count(1)
        def step(replaces):
            admitted("failing", fail=True)
            if replaces:
                moving.remove(str((n := next(numbers)) - 1))
                moving.labels(n).inc(n)
        step(True)
    """)
    segment = old.open()

    def mixed(fd, size, offset):
        early = pread(fd, size, offset)
        worker.run(f"step({rng.random() < 0.2})")
        late = pread(fd, size, offset)
        if early == late:
            return late
        return b"".join((early, late)[rng.getrandbits(1)][at : at + 8] for at in range(0, size, 8))

    monkeypatch.setattr(os, "pread", mixed)
    samples = 0
    for _ in range(40):
        series = series_of(segment, "failing")
        assert series.errors <= series.calls[0][1] >= series.buckets[-1]
        assert series.minute.failed <= series.minute.finished <= series.minute.passed
        for rows in segment.read_samples(None).values():
            for labels, _, _, _, values, *_ in filter(lambda row: row[4], rows):
                assert labels == b'["%d"]' % values[0]
                samples += 1
    assert samples


def test_a_document_whose_writer_stops_half_way_is_left_out(stored, monkeypatch):
    segment, pread = stored.open(), os.pread
    (shelf, _, _, data), *others = segment.documents()

    def overtaken(fd, size, offset):
        if pread(fd, size, offset) == data:
            with open(stored.path, "r+b") as file:
                os.pwrite(file.fileno(), bytes(8), layout.SHELVES_AT + shelf * layout.SHELF.size)
                os.pwrite(file.fileno(), b"half", offset)
        return pread(fd, size, offset)

    monkeypatch.setattr(os, "pread", overtaken)
    assert segment.documents() == others


def test_a_reader_lets_go_of_its_descriptor_and_no_other(stored, tmp_path):
    fd = os.open(stored.path, os.O_RDONLY)
    layout1.Segment(fd, str(stored.path), 0)
    with pytest.raises(OSError, match="Bad file"):
        os.fstat(fd)

    segment = layout1.Segment(fd := os.open(stored.path, os.O_RDWR), str(stored.path), 0)
    with open(tmp_path / "the app's", "w+b") as own:
        os.dup2(own.fileno(), fd)
    assert not segment.is_current()
    with pytest.raises(DamagedSegmentError):
        segment.switched_on = False
    del segment
    assert os.fstat(fd).st_size == 0
    os.close(fd)


def test_a_file_that_is_replaced_truncated_or_of_another_layout(stored):
    whole, segment = stored.path.read_bytes(), stored.open(os.O_RDWR)
    stored.path.write_bytes(whole[:8] + b"\2" + whole[9:])
    with pytest.raises(LayoutError):
        stored.open()
    for size in (0, 10, 4096, segment.used // 2):
        stored.path.write_bytes(whole[:size])
        assert not segment.is_current()
        for attempt in (stored.open, segment.check):
            with pytest.raises(DamagedSegmentError):
                attempt()
    stored.path.write_bytes(whole)
    assert segment.is_current()
    stored.path.unlink()
    stored.path.write_bytes(whole)
    assert not segment.is_current()


@pytest.mark.parametrize("seed", seeds(8))
def test_damage_raises_one_error(stored, seed):
    whole, rng, outcomes = stored.path.read_bytes(), random.Random(seed), Counter()
    used = stored.open().used
    # Most of a segment is zeros that nothing refers to, so aim at the lines that hold something.
    lines = [at for at in range(0, used, layout.LINE) if any(whole[at : at + layout.LINE])]
    with open(stored.path, "r+b", buffering=0) as file:
        for _ in range(80):
            os.pwrite(file.fileno(), whole, 0)
            segment = stored.open(os.O_RDWR)
            for _ in range(rng.choice([1, 3, 30])):
                word = rng.choice([0, 1, 2**32 - 1, rng.getrandbits(32), rng.choice(lines), used - 64])
                os.pwrite(file.fileno(), layout.U32.pack(word), rng.choice(lines) + 4 * rng.randrange(16))
            if rng.random() < 0.1:
                file.truncate(rng.randrange(used))
            with suppress(DamagedSegmentError, LayoutError):
                segment = stored.open(os.O_RDWR)
            for question in [*QUESTIONS, "s.open_breakers()"]:
                try:
                    eval(question, {"s": segment})
                    outcomes["read"] += 1
                except DamagedSegmentError:
                    outcomes["damaged"] += 1
            with suppress(SegmentError):
                set_rules(segment, "flow", [{"resource": "r", "count": 1}])
    assert min(outcomes["read"], outcomes["damaged"]) > 50


def test_workers_do_not_import_it_unasked():
    run_python("import sys, forkmeter; assert 'forkmeter._segment.layout1' not in sys.modules")
