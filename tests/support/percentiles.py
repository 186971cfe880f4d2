"""Calls of known durations, in seconds, and their true percentiles."""

import math
from collections import Counter

import pytest

import forkmeter
from forkmeter import _native
from forkmeter_collector._durations import pack


def last(seconds, resource="a", **arguments):
    """On the manual clock."""
    with forkmeter.entry(resource, **arguments):
        _native.attached().advance(round(seconds * 1e9))


def some_durations(chance, count):
    """Around a median from 0.1 to 10 ms, narrow or wide, and perhaps with a slow kind among them."""
    median, width, slow = (
        10 ** chance.uniform(-4, -2),
        chance.choice([0.05, 0.5, 1]),
        chance.choice([0, 0.03, 0.1]),
    )
    return [
        median * chance.lognormvariate(0, width) * (30 if chance.random() < slow else 1) for _ in range(count)
    ]


def bucket_of(seconds):
    return max(321 + math.ceil(16 * math.log2(seconds)), 1)


def packed(durations):
    return pack(Counter(map(bucket_of, durations)))


def assert_percentiles(row, durations):
    ordered = sorted(durations)
    true = {f"p{each}_ms": 1000 * ordered[math.ceil(len(ordered) * each / 100) - 1] for each in (50, 95, 99)}
    assert {name: row[name] for name in true} == pytest.approx(true, rel=0.03)
    assert row["percentile_calls"] == len(ordered)
