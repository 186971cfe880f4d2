"""What differs between processors, page sizes and C libraries. Every platform's run includes these."""

import json
import mmap
import os
import socket

import psutil
import pytest

import forkmeter
from forkmeter._segment import files
from forkmeter_collector._reader import take_snapshot
from forkmeter_collector._workers import worker_usage
from tests.platforms.main_job import count_exactly_across_a_kill
from tests.support.calls import call
from tests.support.metrics import client, scrape
from tests.support.processes import run_python
from tests.support.servers import BIN


def test_the_main_job(name, servers):
    count_exactly_across_a_kill(servers, BIN)


@pytest.mark.parametrize("max_series", [100, 1001, 100_000])
def test_a_segment_and_its_reserved_part_are_whole_pages_of_any_size(name, max_series):
    forkmeter.configure(max_series=max_series)
    call("a")
    status = os.stat(files.path_of(name))

    assert (status.st_size % 65536, status.st_blocks * 512 % 65536) == (0, 0)
    assert scrape(name).by("resource") == {"a": 1}


def test_a_workers_memory_and_time_are_in_this_machines_pages_and_ticks(app, children):
    worker = children.fork()
    worker.run(call, "a", 20_000)
    worker.stop()
    [usage] = worker_usage(take_snapshot(app.name))
    process = psutil.Process(worker.pid)

    assert usage.resident_bytes == process.memory_info().rss > mmap.PAGESIZE
    assert usage.cpu_seconds == pytest.approx(sum(process.cpu_times()[:2]))


def test_the_machines_address_is_that_of_its_first_interface_past_loopback(app):
    addresses = [each for interface in psutil.net_if_addrs().values() for each in interface]
    outer = (
        each.address for each in addresses if each.family == socket.AF_INET and each.address[:4] != "127."
    )

    assert client(app.name).get("/basicInfo").json["ip"] == next(outer, "127.0.0.1")


def test_bytes_above_127_pass_through_whether_or_not_char_is_signed(app):
    for resource in ("é", "ÿ\x80", "注文", "🛒"):
        call(resource)

    assert scrape(app.name).by("resource") == dict.fromkeys(("é", "ÿ\x80", "注文", "🛒"), 1)


def test_attaching_limiting_and_scraping_fit_the_128_kib_that_musl_gives_a_thread(name):
    result = run_python(f"""
        import json, threading, forkmeter
        from tests.support.calls import call
        from tests.support.metrics import scrape

        def work():
            forkmeter.load_rules("flow", [{{"resource": "inner", "count": 1000}}])
            with forkmeter.entry("outer"):
                call("inner", 10)
            print(json.dumps(scrape("{name}").by("resource")))

        threading.stack_size(128 * 1024)
        threading.Thread(target=work).start()
    """)

    assert json.loads(result.stdout or "null") == {"inner": 10, "outer": 1}, result.stderr
