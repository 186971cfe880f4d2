"""Trace ids that go with durations."""

import pytest

import forkmeter
from tests.support.metrics import exemplars

TRACE, SPAN = "0af7" * 8, "b7ad" * 4


def traced(app, header, seconds=0):
    with forkmeter.entry("/a", inbound=True) as request:
        request._follow(header)
        app.advance(seconds=seconds)


def test_each_bucket_keeps_its_latest_so_that_a_spike_outlasts_the_quick_calls(app):
    for digit, seconds in ("1", 3), ("2", 0.001), ("3", 0.002):
        traced(app, f"00-{digit * 32}-{SPAN}-01", seconds)

    found = {
        bound: (each.labels["trace_id"][0], each.value) for (_, bound), each in exemplars(app.name).items()
    }
    assert found == {"5.0": ("1", 3), "0.005": ("3", 0.002)}


@pytest.mark.parametrize(
    ("header", "counts"),
    [
        (f"00-{TRACE}-{SPAN}-03".encode(), True),
        (f"01-{TRACE}-{SPAN}-01-more", True),
        (f"00-{TRACE}-{SPAN}-01-more", False),
        (f"00-{TRACE}-{SPAN}-02", False),
        (f"ff-{TRACE}-{SPAN}-01", False),
        (f"00-{'0' * 32}-{SPAN}-01", False),
        (f"00-{TRACE}-{'0' * 16}-01", False),
        (f"00-{TRACE.upper()}-{SPAN}-01", False),
        (f'00-{TRACE[:-2]}"}}-{SPAN}-01', False),
        (f"00-{TRACE}-{SPAN}-0é", False),
        ("", False),
        (7, False),
    ],
)
def test_only_a_valid_sampled_header_counts(app, header, counts):
    traced(app, header)

    assert bool(exemplars(app.name)) == counts
