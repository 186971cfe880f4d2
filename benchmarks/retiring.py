"""What fits in the default segment, and what retiring and carrying over cost the calls that do the work."""

import gc
import os
import time

import forkmeter.testing
from benchmarks.measure import report_cost, report_figure, seconds_each, typical
from benchmarks.work import CALL, NAMES
from forkmeter import _native
from forkmeter._segment import files

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")


def api(count: int, version: int = 1) -> list[tuple[str, str, str]]:
    """Series of 300 routes with 5 methods, for as many callers as that takes."""
    return [
        (f"/api/v{version}/things{n % 300}/<id>", f"service-{n // 1500}", METHODS[n // 300 % 5])
        for n in range(count)
    ]


def request(resource: str, origin: str, method: str) -> None:
    with forkmeter.entry(resource, origin=origin, request_code=method, inbound=True) as call:
        call.response_code = 200


def fill(app: forkmeter.testing.App, series: list[tuple[str, str, str]]) -> None:
    for number, each in enumerate(series):
        request(*each)
        if number % 125 == 0:  # 7,500 a minute
            app.advance(seconds=1)


def room(count: int, busy: int) -> None:
    with forkmeter.testing.App() as app:
        fill(app, series := api(count))
        for _ in range(130):
            for each in series[:busy]:
                request(*each)
            app.advance(seconds=1)
        segment = files.map_for_reading(app.name)
        trouble = sum(count for count, _ in segment.troubles())
        print(f"{count} series, of which {busy} are busy in every second, with {trouble} troubles noted")
        report_figure(segment.used / 2**20, "MiB", under=62.01)


def pauses() -> None:
    """Processor time, so that a call is not charged for another process's turn."""
    with forkmeter.testing.App() as app:
        fill(app, api(80_000))
        app.advance(seconds=7200)
        costs = []
        gc.disable()
        for each in api(20_000, version=2):
            began = time.thread_time_ns()
            request(*each)
            costs.append(time.thread_time_ns() - began)
        gc.enable()
        assert app.figures().calls == 20_000
    costs.sort()
    print("20,000 first calls of new series, while those retire 80,000 old ones")
    for name, cost in (("median", costs[10_000]), ("99th percentile", costs[-200]), ("longest", costs[-1])):
        report_figure(cost / 1000, f"µs: the {name}")


def carrying() -> None:
    with forkmeter.testing.App() as app:
        fill(app, api(45_000))
        os.unlink(files.path_of(app.name))
        began = time.thread_time()
        _native.refresh()
        print("Carrying 45,000 series out of a deleted file")
        report_figure(time.thread_time() - began, "s")
        assert app.figures().calls == 45_000


def after_a_burst() -> None:
    def cost(burst: int) -> float:
        with forkmeter.testing.App(real_clock=True):
            forkmeter.load_rules("flow", [{"resource": NAMES["resource"], "grade": 0, "count": 30_000}])
            for call in [forkmeter.entry(str(NAMES["resource"]), detached=True) for _ in range(burst)]:
                call.exit()
            return seconds_each(CALL, names=NAMES, rounds=3)[0]

    after, before = typical([[cost(20_000), cost(0)] for _ in range(7)])
    report_cost("A call under a concurrency rule, after 20,000 were in flight", after, "one before", before)


if __name__ == "__main__":
    room(45_000, 7500)
    room(45_000, 10_000)
    room(100_000, 4000)
    pauses()
    carrying()
    after_a_burst()
