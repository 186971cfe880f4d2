"""The cost of an admitted call under a rate limit, and under a limit of concurrency."""

import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager

import limits

import forkmeter.testing
from benchmarks.measure import report_cost, report_faster, seconds_each, typical
from benchmarks.work import CALL, NAMES

NEVER_REACHED = 60_000_000
RULED = CALL.replace("resource", "ruled", 1)
POOLED = CALL.replace("resource", "pooled", 1)


@contextmanager
def redis() -> Iterator[str]:
    """The URL of a new server."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            url, deadline = f"redis://127.0.0.1:{port}", time.monotonic() + 10
            storage = limits.storage.RedisStorage(url)
            while not storage.check() and time.monotonic() < deadline:
                time.sleep(0.05)
            yield url
        finally:
            server.terminate()


def with_and_without_rules(rules: list[dict[str, object]]) -> list[float]:
    """An unruled resource's cost while another has rules, and while the app has none, by turns."""

    def cost_under(given: list[dict[str, object]]) -> float:
        forkmeter.load_rules("flow", given)
        return seconds_each(CALL, names=NAMES, rounds=1)[0]

    return typical([[cost_under(rules), cost_under([])] for _ in range(25)])


if __name__ == "__main__":
    with forkmeter.testing.App(real_clock=True) as app:
        rules = [{"resource": "/limited", "count": NEVER_REACHED}]
        beside, alone = with_and_without_rules(rules)
        report_cost("A call with no rule of its own, in an app with rules", beside, "an app with none", alone)

        forkmeter.load_rules("flow", [*rules, {"resource": "/pooled", "grade": 0, "count": 100}])
        names = NAMES | {"ruled": "/limited", "pooled": "/pooled"}
        ruled, pooled, unruled = seconds_each(RULED, POOLED, CALL, names=names)
        report_cost("An admitted call under a QPS rule", ruled, "one with no rule", unruled, at_most=1.5)
        report_cost("An admitted call under a concurrency rule", pooled, "one with no rule", unruled)

        if not shutil.which("redis-server"):
            print("An admitted call, beside limits on Redis\n    not measured: redis-server is not installed")
        else:
            with redis() as url:
                limiter, rate = (
                    limits.strategies.FixedWindowRateLimiter(limits.storage.RedisStorage(url)),
                    limits.parse(f"{NEVER_REACHED}/second"),
                )
                ours, theirs = seconds_each(RULED, lambda: limiter.hit(rate, "/limited"), names=names)
            report_faster(
                "An admitted call under a QPS rule", ours, "limits on a local Redis", theirs, at_least=100
            )
        assert app.figures("/limited").calls > 0 == app.figures().blocked
