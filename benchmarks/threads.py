"""Two threads that record at once, on a free-threaded build. One mutex guards all that a process has of its own."""

import sys
import threading
import time
import timeit
from typing import Any

import forkmeter.testing
from benchmarks.measure import report_cost, typical
from benchmarks.work import CALL, NAMES

CALLS, ROUNDS = 50_000, 15
WORK = {
    "One call": CALL,
    "Python code that shares nothing, as the control": "for _ in (1, 2, 3, 4, 5, 6, 7, 8): 1.5 * 2",
}


def seconds_each(statement: str, count: int) -> float:
    """What each of that many threads waits for one run. Each has a resource of its own."""
    start = threading.Barrier(count + 1)

    def run(names: dict[str, Any]) -> None:
        timer = timeit.Timer(statement, globals=names)
        start.wait()
        timer.timeit(CALLS)

    threads = [threading.Thread(target=run, args=[NAMES | {"resource": f"/{n}"}]) for n in range(count)]
    for thread in threads:
        thread.start()
    began = time.perf_counter()
    start.wait()
    for thread in threads:
        thread.join()
    return (time.perf_counter() - began) / CALLS


if __name__ == "__main__":
    with forkmeter.testing.App(real_clock=True) as app:
        if getattr(sys, "_is_gil_enabled", lambda: True)():
            print("Two threads at once\n    not measured: this Python is not free-threaded")
        else:
            for work, statement in WORK.items():
                two, one = typical([[seconds_each(statement, n) for n in (2, 1)] for _ in range(ROUNDS)])
                report_cost(f"{work}, in each of two threads", two, "one thread alone", one)
            assert app.figures().calls == 3 * CALLS * ROUNDS
