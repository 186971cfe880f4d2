import pytest

import forkmeter
from forkmeter_collector._grouping import group
from forkmeter_collector._reader import take_snapshot


@pytest.fixture
def snapshot(app):
    """Three series of `a`, of which two differ only in context, and one of `b` that is still running."""
    for context, origin, code in (("web", "x", 200), ("job", "x", 500), ("web", "y", 200)):
        with forkmeter.context(context, origin), forkmeter.entry("a") as call:
            app.advance(ms=20)
            call.response_code = code
            call.add_traffic(received=1, sent=10)
            if code == 500:
                call.fail()
    with forkmeter.entry("b"):
        app.advance(seconds=2)
        return take_snapshot(app.name, windows=True)


def test_each_column_adds_up_the_series_that_agree(snapshot):
    groups = group(snapshot, "resource")

    assert groups.keys == (("a",), ("b",))
    assert groups.calls == ((("200", 2), ("500", 1)), ())
    assert groups.reply_bytes == ((("200", 2), ("500", 1)), ())
    assert (groups.errors, groups.in_flight) == ((1, 0), (0, 1))
    assert (groups.received, groups.sent) == ((3, 0), (30, 0))
    assert groups.seconds == pytest.approx((0.06, 0))
    assert [each[1:3] for each in groups.buckets] == [(0, 3), (0, 0)]
    assert [(each.passed, each.finished, each.failed) for each in groups.minute] == [(3, 3, 1), (1, 0, 0)]
    assert groups.oldest_seconds == (None, 2)


def test_series_can_be_chosen_and_need_no_label(snapshot):
    named = group(snapshot, "resource", "origin", where=lambda series: series.origin)
    whole, nothing = group(snapshot), group(snapshot, where=lambda series: False)

    assert (named.keys, named.sent) == ((("a", "x"), ("a", "y")), (20, 10))
    assert (whole.keys, whole.sent, whole.oldest_seconds) == (((),), (30,), (2,))
    assert (nothing.keys, nothing.sent, nothing.minute) == ((), (), ())
