"""Timing and reporting. Rivals take turns, so that a noisy spell falls on all of them."""

import statistics
import timeit
from collections.abc import Callable, Mapping
from typing import Any

ROUNDS = 15
SLICE_SECONDS = 0.03


def seconds_each(
    *rivals: str | Callable[[], object], names: Mapping[str, Any] | None = None, rounds: int = ROUNDS
) -> list[float]:
    """The median cost of each statement or callable, with the garbage collector on."""
    timers = [timeit.Timer(rival, "import gc; gc.enable()", globals=dict(names or {})) for rival in rivals]
    repeats = []
    for timer in timers:
        number = 1
        timer.timeit(1)
        while timer.timeit(number) < SLICE_SECONDS:
            number *= 2
        repeats.append(number)
    samples = [[timer.timeit(n) / n for timer, n in zip(timers, repeats, strict=True)] for _ in range(rounds)]
    return typical(samples)


def typical(rounds: list[list[float]]) -> list[float]:
    """Each rival's median, after taking out how fast the machine happened to be in each round."""
    paces = [statistics.geometric_mean(costs) for costs in rounds]
    shares = [[cost / pace for cost in costs] for costs, pace in zip(rounds, paces, strict=True)]
    return [statistics.median(column) * statistics.median(paces) for column in zip(*shares, strict=True)]


def _time(seconds: float) -> str:
    scale, unit = (1e9, "ns") if seconds < 1e-6 else (1e6, "µs") if seconds < 1e-3 else (1e3, "ms")
    return f"{seconds * scale:.3g} {unit}" if seconds < 1 else f"{seconds:.3g} s"


def _verdict(target: float, met: bool) -> str:
    return f" (target {target:g}: {'met' if met else 'MISSED'})" if target else ""


def _report(work: str, ours: float, peer_name: str, peer: float, ratio: str) -> None:
    print(f"{work}\n    {_time(ours)}, against {_time(peer)} for {peer_name}: {ratio}", flush=True)


def report_faster(work: str, ours: float, peer_name: str, peer: float, at_least: float = 0) -> None:
    ratio = f"{peer / ours:.1f} times faster" if ours <= peer else f"{ours / peer:.2f} times SLOWER"
    _report(work, ours, peer_name, peer, ratio + _verdict(at_least, peer / ours >= at_least))


def report_cost(work: str, ours: float, peer_name: str, peer: float, at_most: float = 0) -> None:
    ratio = f"{ours / peer:.3g} times the cost"
    _report(work, ours, peer_name, peer, ratio + _verdict(at_most, ours / peer <= at_most))


def report_figure(value: float, unit: str, *, under: float = 0, at_least: float = 0) -> None:
    print(
        f"    {value:.3g} {unit}{_verdict(under, value < under)}{_verdict(at_least, value >= at_least)}",
        flush=True,
    )
